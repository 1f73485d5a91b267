"""Where results go: the terminal, JSON, and files that are never an input."""

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from cyclopts import Parameter

from unioda.data.files.folders import belongs_to
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.report import markup, text
from unioda.report.blocks import Block, Chart, Table, charts, details, summary
from unioda.report.cells import harmless
from unioda.report.show import SUFFIXES
from unioda.writing import as_path, write_file

Json = Annotated[bool, Parameter(name="--json")]
_TABLE_SUFFIXES = (".csv", ".parquet", ".json")


def tell(message: str) -> None:
    """One line on standard error."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # There is nowhere left to complain.
            print(f"unioda: {harmless(' '.join(message.splitlines()))}", file=sys.stderr)


def as_json(value: Any) -> str:
    """Strict JSON, which has no NaN or infinity."""
    return json.dumps(_finite(value), indent=2, allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            str(key) if key in (math.inf, -math.inf) else key: _finite(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def same_file(one: Path, other: Path) -> bool:
    one, other = as_path(one), as_path(other)
    if os.path.exists(one) and os.path.exists(other):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuses, before any work, to write over an input or another output, or into no folder."""
    taken = [as_path(path) for path in inputs if path is not None]
    for target in filter(None, targets):
        if any(same_file(target, path) for path in taken):
            raise InputError(f"Writing {str(target)!r} would overwrite a file in use. Rename it.")
        if place := next((path for path in taken if belongs_to(as_path(target), path)), None):
            raise InputError(
                f"Writing {str(target)!r} would overwrite or add to the data in {str(place)!r}. "
                "Write it elsewhere."
            )
        if os.path.isdir(as_path(target)) or not os.path.isdir(as_path(target).parent):
            raise InputError(f"Cannot write {str(target)!r}: name a file in a folder that exists.")
        taken.append(target)


@dataclass(frozen=True, repr=False)
class _Extended(Presentable):
    """A result followed by others that were asked for with it, such as its diagnostics."""

    main: Any
    further: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {**self.main.to_dict(), **{n: one.to_dict() for n, one in self.further.items()}}


@summary.register
def _(result: _Extended) -> list[Block]:
    return [block for one in (result.main, *result.further.values()) for block in summary(one)]


@details.register
def _(result: _Extended) -> list[Block]:
    return [block for one in (result.main, *result.further.values()) for block in details(one)]


@charts.register
def _(result: _Extended) -> dict[str, Chart]:
    figures = charts(result.main)
    for one in result.further.values():
        figures |= {kind: chart for kind, chart in charts(one).items() if kind not in figures}
    return figures


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Output:
    json: Json = False
    """Print the result as JSON."""
    report: Path | None = None
    """Also write the result to this .html, .docx, .xlsx, .md, .tex, .txt or .csv file."""

    def check(self, *inputs: Path | None) -> None:
        check_targets([self.report], inputs)
        if self.report is not None and self.report.suffix.lower() not in SUFFIXES:
            raise InputError(f"--report must end in one of {', '.join(SUFFIXES)}.")

    def show(self, result: Any, **further: Any) -> None:
        """`further` results follow it, and in JSON stand under their own names."""
        result = _Extended(result, further) if further else result
        # The report comes first, so that a reader who closes the pipe early does not lose it.
        try:
            if self.report is not None:
                result.report(self.report)
        finally:
            print(as_json(result.to_dict()) if self.json else result)


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class TableOutput:
    json: Json = False
    """Print the table as JSON, with one object for each row."""
    output: Annotated[Path | None, Parameter(alias="-o")] = None
    """Write the table to this .csv, .parquet or .json file."""

    def check(self, *inputs: Path | None) -> None:
        check_targets([self.output], inputs)
        if self.output is not None and self.output.suffix.lower() not in _TABLE_SUFFIXES:
            raise InputError(f"--output must end in .csv, .parquet or .json: {str(self.output)!r}.")

    def show(
        self, frame: pl.DataFrame, layout: Callable[[pl.DataFrame], Table] | None = None
    ) -> None:
        """A terminal gets a table to read. A pipe gets CSV."""
        if self.output is not None:
            write_file(self.output, _encoded(frame, self.output.suffix.lower()))
        if self.json:
            print(as_json(frame.to_dicts()))
        elif self.output is None and sys.stdout.isatty():
            print(
                text.render([layout(frame) if layout else Table.of("result", "", frame)]).strip(
                    "\n"
                )
            )
        elif self.output is None:
            sys.stdout.write(markup.csv(frame))


def _encoded(frame: pl.DataFrame, suffix: str) -> bytes:
    if suffix != ".parquet":
        return (frame.write_json() if suffix == ".json" else markup.csv(frame)).encode()
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
