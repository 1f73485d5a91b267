"""`unioda run`: carries out a MegaODA or CTA command file, and writes its OUTPUT."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unioda.cli.megaoda.analyses import GoResult, carry_out
from unioda.cli.megaoda.cta import CtaSettings, is_cta
from unioda.cli.megaoda.inputs import locate, read_text
from unioda.cli.megaoda.program import Settings, parse_program, statements
from unioda.cli.output import as_json, check_targets, tell
from unioda.errors import InputError
from unioda.report import text
from unioda.writing import write_file

SIGNATURE = "Written by unioda run."
"""The first line of every output file that `unioda run` writes. An existing file that does not
start with this line is never replaced."""


def run_file(path: Path, *, json: bool, options: dict[str, Any]) -> None:
    """Runs every GO of a command file, prints the results and writes the OUTPUT files.

    If an analysis cannot run, the others still do, and the first failure is raised at the end.
    """
    source = read_text(path)
    dialect = CtaSettings if any(map(is_cta, statements(source))) else Settings
    try:
        runs = parse_program(source, dialect)
        targets = _targets(path, runs)
        results = [result for run in runs for result in carry_out(run, path.parent, options)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    print(as_json([result.to_dict() for result in results]) if json else _report(results))
    for target in dict.fromkeys(targets.values()):
        _write(target, [r for r in results if targets.get(r.settings.output or "") == target])
    if failed := [result for result in results if result.error]:
        raise InputError(
            f"{path}: {len(failed)} of {len(results)} analyses could not run. "
            f"{failed[0].subject}: {failed[0].error}"
        )


def _report(results: Sequence[GoResult]) -> str:
    return text.render([block for result in results for block in result.blocks()])


def _targets(path: Path, runs: Sequence[Settings]) -> dict[str, Path]:
    """The path of each OUTPUT file, by its name. It must lie within the command file's folder."""
    folder = path.parent
    named = {name for run in runs for name in (run.source, run.holdout) if name}
    inputs = [path, *(locate(folder, name) for name in named)]
    targets = {run.output: locate(folder, run.output) for run in runs if run.output}
    for name, target in targets.items():
        if not Path(os.path.realpath(target)).is_relative_to(os.path.realpath(folder)):
            raise InputError(f"OUTPUT {name} lies outside the command file's folder. Change it.")
        check_targets([target], inputs)
    return targets


def _write(target: Path, results: Sequence[GoResult]) -> None:
    """Writes results to an OUTPUT file or appends them, unless another program wrote that file."""
    earlier = f"{SIGNATURE}\n".encode()
    if os.path.lexists(target):
        readable = target.is_file() and os.access(target, os.R_OK)
        content = target.read_bytes() if readable else b""
        if not content.startswith(SIGNATURE.encode()):
            tell(f"{target} is another program's file, so it was left as it is.")
            return
        earlier = content if results[0].settings.append else earlier
    write_file(target, earlier + f"\n{_report(results)}\n".encode())
