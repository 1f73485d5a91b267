"""Sends a command's results to the terminal, as text or JSON, and to files, which may never be the
command's inputs."""

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

from unioda.data.files.folders import belongs_to
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.report import markup, text
from unioda.report.blocks import Block, Table, summary
from unioda.report.cells import harmless
from unioda.report.show import SUFFIXES
from unioda.writing import as_path, write_file

Dialect = Literal["sqlite", "duckdb", "postgres"]
_SUFFIXES = {"report": SUFFIXES, "output": (".csv", ".parquet", ".json")}


def tell(message: str) -> None:
    """Prints a message as one line on standard error, free of control characters."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # There is nowhere left to complain.
            print(f"unioda: {harmless(' '.join(message.splitlines()))}", file=sys.stderr)


def group_name(key: pl.DataFrame) -> str:
    """The one row of a group's values in words, such as "site = north, year = 2020"."""
    names = (f"{one.name} = {'(missing)' if one[0] is None else one[0]}" for one in key)
    return harmless(", ".join(names))


def as_json(value: Any) -> str:
    """The value as strict JSON, in which NaN and infinity become null."""
    return json.dumps(_finite(value), indent=2, allow_nan=False, default=str)


def as_sql(result: Any, dialect: Dialect) -> str:
    """A result's SQL expression. Only a terminal gets it without its labels' control characters."""
    # A selection of terms exports the regression that it chose.
    expression: str = (result if hasattr(result, "to_sql") else result.regression).to_sql(dialect)
    return "\n".join(map(harmless, expression.split("\n"))) if sys.stdout.isatty() else expression


def _finite(value: Any) -> Any:
    """A copy of nested lists and dicts with None for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {
            str(key) if key in (math.inf, -math.inf) else key: _finite(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_same_file(first: Path, second: Path) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_targets(targets: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input or another output, or into a folder that does not exist."""
    in_use = [as_path(path) for path in inputs if path is not None]
    for target in map(as_path, targets):
        if any(_is_same_file(target, path) for path in in_use):
            raise InputError(f"Writing {str(target)!r} would overwrite a file in use. Rename it.")
        if place := next((path for path in in_use if belongs_to(target, path)), None):
            raise InputError(
                f"Writing {str(target)!r} would overwrite or add to the data in {str(place)!r}. "
                "Write it elsewhere."
            )
        if os.path.isdir(target) or not os.path.isdir(target.parent):
            raise InputError(f"Cannot write {str(target)!r}: name a file in a folder that exists.")
        in_use.append(target)


@dataclass(frozen=True, repr=False)
class _Combined(Presentable):
    """A result followed by others that were asked for with it, such as its diagnostics."""

    main: Any
    further: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        further = {name: result.to_dict() for name, result in self.further.items()}
        return {**self.main.to_dict(), **further}

    def to_sql(self, dialect: str) -> Any:
        return self.main.to_sql(dialect)

    def report(self, path: Any, **options: Any) -> None:
        # A .csv file holds one table, which is the main result's.
        further = [] if as_path(path).suffix.lower() == ".csv" else self.further.values()
        self.main.report(path, also=list(further), **options)


def followed_by(result: Any, **further: Any) -> Any:
    """Returns a result that is shown with the `further` results after it, each under its name."""
    return _Combined(result, further) if further else result


@summary.register
def _(result: _Combined) -> list[Block]:
    return [block for part in (result.main, *result.further.values()) for block in summary(part)]


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class TableOutput:
    """The flags that say where a table goes. Every field that is a path is a file to write."""

    json: bool = False
    """Print JSON. A table becomes one object for each row."""
    output: Annotated[Path | None, Parameter(alias="-o")] = None
    """Write the table to this .csv, .parquet or .json file."""

    def check(self, *inputs: Path | None) -> None:
        """Refuses, before any work, a file that is in use or of a kind that cannot be written."""
        targets = {name: path for name, path in vars(self).items() if isinstance(path, Path)}
        check_targets(targets.values(), inputs)
        for name, allowed in _SUFFIXES.items():
            if name in targets and targets[name].suffix.lower() not in allowed:
                raise InputError(f"--{name} must end in one of {', '.join(allowed)}.")

    def show_table(
        self, frame: pl.DataFrame, layout: Callable[[pl.DataFrame], Table] | None = None
    ) -> None:
        """Writes or prints a table. A pipe gets CSV, and a terminal gets text, in any `layout`."""
        self.write_table(frame)
        if self.json:
            print(as_json(frame.to_dicts()))
        elif self.output is None and sys.stdout.isatty():
            table = layout(frame) if layout else Table.of("result", "", frame)
            print(text.render([table]).strip("\n"))
        elif self.output is None:
            sys.stdout.write(markup.csv(frame))

    def write_table(self, frame: pl.DataFrame) -> None:
        """Writes a table to the file of --output, if there is one."""
        if self.output is None:
            return
        suffix = self.output.suffix.lower()
        content = io.BytesIO()
        if suffix == ".parquet":
            frame.write_parquet(content)
        else:
            content.write((frame.write_json() if suffix == ".json" else markup.csv(frame)).encode())
        write_file(self.output, content.getvalue())


@dataclass(frozen=True, kw_only=True)
class ReportOutput(TableOutput):
    """The output flags of a command whose result can be written as a report."""

    report: Path | None = None
    """Also write the result to this .html, .docx, .xlsx, .md, .tex, .txt or .csv file."""

    def show(self, result: Any) -> None:
        """Prints a result, and writes its report and its main table."""
        # The files come first, so that a reader who closes the pipe early does not lose them.
        try:
            if self.report is not None:
                result.report(self.report)
            if self.output is not None:
                self.write_table(result.table())
        finally:
            print(self.printed(result))

    def printed(self, result: Any) -> Any:
        return as_json(result.to_dict()) if self.json else result

    def show_groups(self, groups: list[tuple[pl.DataFrame, Any]]) -> None:
        """Shows the groups of --by, each given as one row of its values and its result. The
        results' main tables are stacked for --output."""
        is_table = isinstance(groups[0][1], pl.DataFrame)
        tables = ((key, result if is_table else result.table()) for key, result in groups)
        keyed = (key.join(table, how="cross", maintain_order="right") for key, table in tables)
        deliver = self.show_table if is_table else self.write_table
        deliver(pl.concat(keyed, how="diagonal_relaxed"))
        if self.json and not is_table:
            print(as_json([{"group": key.to_dicts()[0], **one.to_dict()} for key, one in groups]))
        elif not is_table:
            for key, result in groups:
                print(f"#### {group_name(key)}\n\n{result}\n")
            print("Any p-values are not adjusted for the number of groups.")


@dataclass(frozen=True, kw_only=True)
class SqlOutput(ReportOutput):
    """The output flags of a command whose result can be exported to a database."""

    sql: Dialect | None = None
    """Print only an SQL expression that gives each row's prediction, in this dialect."""

    def check(self, *inputs: Path | None) -> None:
        if self.sql and self.json:
            raise InputError("--sql and --json both replace the printed result. Give one of them.")
        super().check(*inputs)

    def printed(self, result: Any) -> Any:
        return as_sql(result, self.sql) if self.sql else super().printed(result)


@dataclass(frozen=True, kw_only=True)
class ModelOutput(SqlOutput):
    """The output flags of a command whose result can be saved and predict later."""

    output: Annotated[Path | None, Parameter(alias="-o")] = None
    """With --by, write the groups' table to this .csv, .parquet or .json file."""
    save: Path | None = None
    """Write the result to this JSON file, for `unioda predict`."""

    def save_if_asked(self, result: Any) -> Any:
        """Writes the file of --save, if there is one, and returns the result."""
        if self.save is not None:
            result.save(self.save)
        return result
