"""What every result that predicts levels can do: score any data, export itself, and be saved."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import polars as pl

from unioda.checks import check_choice
from unioda.data.columns import as_floats, is_pandas, null_rows
from unioda.data.files.parquet import reading
from unioda.data.frames import Data, check_columns, scan
from unioda.data.levels import Outcome
from unioda.data.missing import apply_missing
from unioda.errors import InputError
from unioda.interface import public
from unioda.options import SamplingOptions
from unioda.presentable import Presentable
from unioda.symbolic import Symbol, lookup
from unioda.symbolic.frame import as_polars
from unioda.symbolic.row import RowFunction
from unioda.symbolic.sql import as_sql

BATCH_ROWS = 1 << 17
"""The number of rows of a lazy frame that are held in memory at once while predicting."""


class NotExportable(InputError):
    """The error raised when a model cannot be exported as a SQL or polars expression, because its
    prediction runs another library's code."""


@functools.singledispatch
def save_result(result: object, path: str | os.PathLike[str]) -> None:
    """Writes a result to a JSON file. This is only the point of dispatch: `unioda.export.saving`,
    which knows every kind of result, registers the implementation."""
    raise NotImplementedError(type(result))


@functools.singledispatch
def evaluate_result(
    source: object, data: Data, by: Any, unseen: str, options: Mapping[str, Any]
) -> Any:
    """Does the work of `Predictor.evaluate`. This is only the point of dispatch:
    `unioda.analyses.evaluation` registers the implementation."""
    raise NotImplementedError(type(source))


class Predictor(Presentable):
    """A result that predicts levels, and so can be exported and saved. A subclass supplies
    `_outcome` and `symbolic`."""

    @property
    def _outcome(self) -> Outcome:
        raise NotImplementedError

    def symbolic(self) -> Symbol:
        """Returns the predictor as an expression for export. The expression's value is the position
        of a row's predicted level among the outcome's levels, or null if there is no prediction."""
        raise NotImplementedError

    @public
    def evaluate(
        self,
        data: Data,
        *,
        by: Any = None,
        unseen: str = "error",
        threads: int | None = None,
        progress: bool | None = None,
        **options: Unpack[SamplingOptions],
    ) -> Any:
        """Measures how well the rule does on new rows, such as a second cohort or next month's
        data: its accuracy, AUC, calibration and net benefit, and the shift of its scores. For
        bands it is their table in those rows.

        Nothing is refitted. A row that lacks the outcome, or gets no prediction, is dropped and
        counted. The missing codes of the fit still apply, as do the columns that it used for
        weights, counts, clusters and strata. Pass False for any of those that the new rows lack.

        Parameters
        ----------
        data : path, frame or mapping
            New rows, with the outcome and the predictors under their names in training.
        by : str or list, optional
            Columns whose groups, such as sites or months, are evaluated apart. Each group is a
            subpopulation of the sampling design.
        unseen : str
            What a row with a category that training lacked causes: an "error", or with "null" it
            is dropped and counted.

        Returns
        -------
        Evaluation, GroupEvaluation or BandFigures
            A `Performance`, or with `by` a result that has a row for each group. Bands give
            `BandFigures`, which with `by` have a row for each band in each group, and no curves.

        Examples
        --------
        >>> survey = unioda.read("examples/anes96.csv")
        >>> model = unioda.fit("vote ~ selfLR + age", survey[::2], estimator="logistic")
        >>> result = model.evaluate(survey[1::2])
        >>> result.calibration_slope.lower < 1 < result.calibration_slope.upper
        True
        """
        check_unseen(unseen)
        run = {"threads": threads, "progress": progress}
        return evaluate_result(self, data, by, unseen, {**options, **run})

    @public
    def to_sql(self, dialect: str) -> str:
        """Returns one SQL expression that predicts each row's level or band, as
        `predict(unseen="null")` does.

        Parameters
        ----------
        dialect : str
            "sqlite", "duckdb" or "postgres".

        Returns
        -------
        str
            An expression over the columns that were fitted, for a SELECT, a view or an UPDATE.

        Examples
        --------
        >>> import sqlite3
        >>> rule = unioda.cutpoints("age", "y", data={"age": [20, 30, 50, 60], "y": [0, 0, 1, 1]})
        >>> query = f"SELECT {rule.to_sql('sqlite')} FROM (SELECT 45 AS age)"
        >>> sqlite3.connect(":memory:").execute(query).fetchall()
        [(1,)]
        """
        return as_sql(lookup(self.symbolic(), self._outcome.levels), dialect)

    @public
    def to_polars(self) -> pl.Expr:
        """Returns one polars expression that predicts each row's level or band, as
        `predict(unseen="null")` does.

        Returns
        -------
        polars.Expr
            It has the outcome's name and type, and streams through a lazy frame of any size.

        Examples
        --------
        >>> import polars as pl
        >>> rule = unioda.cutpoints("age", "y", data={"age": [20, 30, 50, 60], "y": [0, 0, 1, 1]})
        >>> pl.DataFrame({"age": [45, None]}).select(rule.to_polars())["y"].to_list()
        [1, None]
        """
        places = range(len(self._outcome.levels))
        labels = self._outcome.decode(places)
        position = as_polars(self.symbolic(), _decoded)
        level = position.replace_strict(places, labels, default=None, return_dtype=labels.dtype)
        return level.alias(labels.name)

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the result as a JSON file that `unioda.load` reads. The file holds no rows of data.

        Parameters
        ----------
        path : str or path
            The file. An older one stays whole until the new one is complete.

        Examples
        --------
        >>> import tempfile
        >>> rule = unioda.cutpoints([1, 2, 3, 4], [0, 0, 1, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rule.save(f"{folder}/rule.json")
        ...     unioda.load(f"{folder}/rule.json") == rule
        True
        """
        save_result(self, path)

    @functools.cached_property
    def _shortcut(self) -> tuple[RowFunction, dict[int | None, pl.Series]] | None:
        """The fast path for predicting a single row: a function from the row to the position of its
        level, and a cache of the answer for each position. None if the predictor cannot be written
        as an expression."""
        try:
            return RowFunction(self.symbolic()), {}
        except NotExportable:
            return None

    def _predict_one(self, data: Any) -> pl.Series | None:
        """Predicts quickly if `data` is a single row of plain values, and returns a series of one
        level. Returns None for any other data, which must take the general path."""
        if (row := _single_row(data)) is None or self._shortcut is None:
            return None
        function, answers = self._shortcut
        position = function(row)
        if position is NotImplemented:
            return None
        if position not in answers:
            answers[position] = self._outcome.decode([-1 if position is None else position])
        return answers[position].clone()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shortcut"}


def check_unseen(unseen: object) -> bool:
    """Checks the option `unseen`. Returns True if a row that cannot be scored is to get null, and
    False if it is to raise an error."""
    return check_choice("unseen", unseen, ("error", "null")) == "null"


def predict_in_batches(
    data: Data, columns: Sequence[str], predict: Callable[[Any], pl.Series]
) -> pl.Series:
    """Calls `predict` on the data, a batch of rows at a time if they are a lazy frame or
    Parquet."""
    lazy = scan(data)
    if lazy is None:
        return predict(data)
    parts: list[pl.Series] = []
    done = 0
    for batch in _batches(lazy, columns):
        try:
            parts.append(predict(batch))
        except InputError as error:
            if not done:
                raise
            raise InputError(f"Counting from the row after row {done:,}: {error}") from error
        done += batch.height
    return pl.concat(parts or [predict(lazy.clear().collect())], rechunk=False)


def _batches(lazy: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    with reading():
        names = lazy.collect_schema().names()
        check_columns(columns, names)
        # A model without predictors still needs to know how many rows there are.
        wanted = lazy.select(pl.selectors.by_name(columns or names[:1]))
        yield from wanted.collect_batches(chunk_size=BATCH_ROWS)


def _single_row(data: Any) -> Mapping[str, Any] | None:
    if type(data) is dict:
        first = next(iter(data.values()), None)
        if type(first) is not list:
            return data
        if all(type(values) is list and len(values) == 1 for values in data.values()):
            return {name: values[0] for name, values in data.items()}
    elif type(data) is pl.DataFrame and data.height == 1:
        return data.row(0, named=True)
    elif is_pandas(data, "DataFrame") and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.to_numpy(object)[0], strict=True))
    return None


def _decoded(node: Symbol, series: pl.Series) -> pl.Series:
    if node.operation == "is_blank":
        return pl.Series(series.name, null_rows(apply_missing(series, node.detail[1])))
    return pl.Series(series.name, as_floats(series), nan_to_null=True)
