"""Makes a command from a function that mirrors a Python call.

`mirrors` gives the function the flags of that call. The function gets those that the user typed as
`**options`, with the data among them, and hands them on to the call. It returns the result, which
`mirrors` shows, so that --by can repeat it for each group.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import Parameter as Argument
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from cyclopts import Parameter

from unioda.analyses.batch.groups import Groups
from unioda.cli.flags import add_flags
from unioda.cli.output import ModelOutput, group_name, tell
from unioda.data.files import Request, read_file
from unioda.data.frames import Data, as_frame
from unioda.data.missing import Missing
from unioda.data.provenance import codebook_of
from unioda.errors import InputError, option
from unioda.report.frames import frame_table
from unioda.writing import as_path

MOST_GROUPS = 1_000
Command = Callable[..., Any]
_FILE_HELP = "CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files."
DataFile = Annotated[Path, Parameter(help=_FILE_HELP)]


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """The flags that say how a file of data is read."""

    encoding: str | None = None
    """The text's encoding, such as cp1251. By default it is Unicode, or else guessed."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file could be read either way."""
    sheet: str | None = None
    """A workbook's sheet. By default, the first that holds a table."""
    codes: bool = False
    """Use the numeric codes of an SPSS, Stata or SAS file in place of its value labels."""
    unweighted: bool = False
    """Ignore the weighting under which an SPSS file was saved."""

    def request(self, file: Path, missing: Missing) -> Request:
        """Returns the `Request` that tells the file reader to read every column of `file` under
        these flags."""
        request = Request(as_path(file), None, missing, self.encoding, self.decimal, self.sheet)
        return request._replace(labels=not self.codes, weighted=not self.unweighted)

    def data(self, file: Path, missing: Missing) -> Data:
        """Returns the data to pass to an analysis: the file's rows, read under these flags. If no
        flag is set, returns the path instead, so that the analysis reads only the columns that it
        uses."""
        return file if self == PLAIN_READING else read_file(self.request(file, missing))


PLAIN_READING = Reading()


def mirrors(call: Callable[..., Any], **particular: Any) -> Callable[[Command], Command]:
    """A decorator for a command that analyses one file by `call`.

    The command gains the FILE argument, the flags of `Reading`, and a flag for each shared option
    of the call. `particular` has the annotations of its other flags, which go into `**options` too.
    Before the command runs, its outputs are checked against its inputs. A command that has no
    --by of its own gets one, under which it is run for each group.
    """
    defaults = {name: entry.default for name, entry in signature(call).parameters.items()}

    def decorate(command: Command) -> Command:
        declared = dict(signature(command).parameters)
        no_output = declared.pop("output").annotation()
        is_repeated = "by" not in defaults | particular

        @functools.wraps(command)
        def run(file: Path, *formula: str, reading: Reading = PLAIN_READING, **flags: Any) -> None:
            holdout = flags["validate"] if isinstance(flags.get("validate"), Path) else None
            output = flags.setdefault("output", no_output)
            output.check(file, holdout)
            if not flags.get("by") and isinstance(output, ModelOutput):
                # Beside --save, a file of --output could be mistaken for the model.
                refuse_flags(
                    ["output"], vars(output), "a result without --by. Use --report or --save"
                )
            flags["data"] = reading.data(file, flags.get("missing"))
            if holdout is not None:
                flags["validate"] = reading.data(holdout, flags.get("missing"))
            if is_repeated and (by := flags.pop("by", None)):
                output.show_groups(_run_by_group(functools.partial(command, *formula), by, flags))
            elif isinstance(result := command(*formula, **flags), pl.DataFrame):
                output.show_table(result, frame_table)
            else:
                output.show(result)

        file = Argument("file", Argument.POSITIONAL_ONLY, annotation=DataFile)
        vars(run)["__signature__"] = Signature([file, *declared.values()])
        add_flags(
            run,
            defaults | {"by": None},
            particular | {"output": type(no_output), "reading": Reading},
        )
        return run

    return decorate


def _run_by_group(command: Command, by: list[str], flags: dict[str, Any]) -> list[Any]:
    """Runs a command on each group of the columns `by`, as a subpopulation of the whole file.

    Returns pairs of a group's values and its result. A group that is refused is named on standard
    error. If all are, the fault probably lies in the flags, and the first error is raised.
    """
    refuse_flags(["save", "report", "sql"], vars(flags["output"]), "--by")
    frame = as_frame(flags["data"], missing=flags.get("missing"), named=by)
    groups = Groups(frame, list(dict.fromkeys(by)), flags.get("missing"))
    if len(groups.rows) > MOST_GROUPS:
        raise InputError(f"--by makes over {MOST_GROUPS:,} groups. Use coarser columns.")
    has_holdout = isinstance(flags.get("validate"), Path | pl.DataFrame)
    held = groups.read_holdout(flags["validate"], None) if has_holdout else ()
    results = []
    refusals = []
    for place, key in enumerate(pl.DataFrame(groups.keys).iter_slices(1)):
        in_group = np.bincount(groups.rows[place], minlength=frame.height) > 0
        data = replace(codebook_of(frame), by=tuple(by), in_group=in_group).attach(frame.clone())
        sources = {"data": data, "validate": held[place]} if held else {"data": data}
        try:
            results.append((key, command(**flags | sources)))
        except InputError as error:
            refusals.append(f"No result for {group_name(key)}. {error}")
    if not results:
        raise InputError(refusals[0])
    for refusal in refusals:
        tell(refusal)
    return results


def refuse_flags(names: list[str], options: dict[str, Any], choice: str) -> None:
    """Raises an `InputError` if any of the flags in `names` was typed. `choice` is the setting to
    which they do not apply, such as "--estimator ols"."""
    for name in names:
        if options.get(name) is not None:
            raise InputError(f"{option(name)} does not apply to {choice}.")
