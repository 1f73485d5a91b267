"""The ways to show a result. The reporting layer does the work, and loads on first use."""

import os
from typing import TYPE_CHECKING, Any, overload

import polars as pl

from unioda.interface import public

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Presentable:
    """The base of every result."""

    def __repr__(self) -> str:
        from unioda.report import show

        return show.as_text(self)

    def _repr_html_(self) -> str:
        from unioda.report import show

        return show.as_html(self)

    @overload
    def table(self, name: str | None = None, *, format: None = None) -> pl.DataFrame: ...
    @overload
    def table(self, name: str | None = None, *, format: str) -> str: ...
    @public
    def table(self, name: str | None = None, *, format: str | None = None) -> pl.DataFrame | str:
        """One of the result's tables, by default the main one, as a frame of unrounded values.

        With `format` ("text", "markdown", "latex", "html" or "csv") it comes as text.
        """
        from unioda.report import show

        return show.table(self, name, format)

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draws one of the result's figures, on `ax` if given, and returns the axes."""
        from unioda.report import show

        return show.plot(self, kind, ax, options)

    @public
    def report(self, path: str | os.PathLike[str], *, table: str | None = None) -> None:
        """Writes the whole result, or one `table`, as .html, .md, .tex, .txt or .csv.

        The HTML page holds its own figures. A CSV file holds one table, by default the main one.
        """
        from unioda.report import show

        show.report(self, path, table)


@public
def plot_subsets(
    subsets: pl.DataFrame, *, criterion: str = "bic", ax: "Axes | None" = None
) -> "Axes":
    """The curve of a `best_subsets` frame, by "bic", "aic", "cp", "press" or "adjusted_r2"."""
    from unioda.report import regression_charts, show

    return show.draw(regression_charts.subsets_chart(subsets), ax, {"criterion": criterion})
