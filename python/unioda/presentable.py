"""The methods by which every result is printed, tabulated, plotted and written to a file. They pass
the work to `unioda.report`, which knows every kind of result."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, overload

import polars as pl

from unioda.interface import public

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Presenter(Protocol):
    """The functions that `unioda.report` supplies so that a result can be printed, tabulated,
    plotted and written to a file."""

    def as_text(self, result: object) -> str: ...
    def as_html(self, result: object) -> str: ...
    def table(self, result: object, name: str | None, format: str | None) -> pl.DataFrame | str: ...
    def report(self, results: list[Any], path: Any, name: str | None, figures: Any) -> None: ...
    def plot(
        self, result: object, kind: str | None, ax: "Axes | None", options: dict[str, Any]
    ) -> "Axes": ...


class Presentable:
    """The base class of every result. It gives a result its printed summary, and the methods
    `table`, `plot` and `report`."""

    # `unioda.report` sets this when the package is imported, so no result has to import it.
    _presenter: ClassVar["staticmethod[[], Presenter]"]

    def __repr__(self) -> str:
        return self._presenter().as_text(self)

    def _repr_html_(self) -> str:
        return self._presenter().as_html(self)

    @overload
    def table(self, name: str | None = None, *, format: None = None) -> pl.DataFrame: ...
    @overload
    def table(self, name: str | None = None, *, format: str) -> str: ...
    @public
    def table(self, name: str | None = None, *, format: str | None = None) -> pl.DataFrame | str:
        """Returns one of the result's tables, as a frame of unrounded values or as formatted text.

        Parameters
        ----------
        name : str, optional
            The name of the table, by default the main one. An unknown name raises an error that
            suggests valid ones.
        format : str, optional
            One of "text", "markdown", "latex", "html" and "csv".

        Returns
        -------
        polars.DataFrame or str
            Text if `format` is given.

        Examples
        --------
        >>> rule = unioda.cutpoints([1, 2, 3, 4], [0, 0, 1, 1])
        >>> rule.table().rows()
        [(None, 2.5, 0), (2.5, None, 1)]
        """
        return self._presenter().table(self, name, format)

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draws one of the result's figures. This needs the "plot" extra.

        Parameters
        ----------
        kind : str, optional
            The name of the figure, by default the main one. An unknown kind raises an error that
            suggests valid ones.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        **options
            Options of the chosen figure, such as `against` for the plot of residuals.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> unioda.evaluate([1, 1, 2, 2], [1, 2, 2, 2]).plot("confusion").get_ylabel()
        'Actual'
        """
        return self._presenter().plot(self, kind, ax, options)

    @public
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        table: str | None = None,
        figures: str | Sequence[str] | None = None,
        also: "Presentable | pl.DataFrame | Sequence[Presentable | pl.DataFrame]" = (),
    ) -> None:
        """Writes the whole result, or one of its tables, to a file.

        Parameters
        ----------
        path : str or path
            The suffix picks the format. .html and .docx have tables and figures; .md, .tex and
            .txt have tables; .xlsx has a sheet for each table; .csv has one table. .docx and
            .xlsx need the "files" extra.
        table : str, optional
            The name of the one table to write.
        figures : str or list of str, optional
            The figures of an .html or .docx file, by the kinds that `plot` takes, or "all". By
            default, the main ones, and at most four. With `also`, each result draws the named
            kinds that it has.
        also : result, polars.DataFrame or list of them, optional
            Further results for the same document, whose tables and figures continue its numbers.
            A frame, such as that of `screen`, becomes a table.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> rule = unioda.cutpoints([1, 2, 3, 4], [0, 0, 1, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rule.report(path := pathlib.Path(folder, "rule.md"))
        ...     path.read_text().splitlines()[0]
        '# Rule for 2 levels'
        """
        further = also if isinstance(also, list | tuple) else [also]
        self._presenter().report([self, *further], path, table, figures)
