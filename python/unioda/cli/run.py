"""`unioda run`: carries out a MegaODA or CTA command file, and writes its OUTPUT."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from unioda.cli import cta, megaoda
from unioda.cli.megaoda.inputs import locate, read_text
from unioda.cli.megaoda.program import Settings, parse_program
from unioda.cli.output import as_json, check_targets, tell
from unioda.errors import InputError
from unioda.report import text
from unioda.writing import as_path, write_file

SIGNATURE = "Written by unioda run."
"""The first line of an OUTPUT file. A file without it is never replaced."""

Result = megaoda.Result | cta.Result


def run_file(file: Path, *, json: bool, options: dict[str, Any]) -> None:
    path = as_path(file)
    source = read_text(path)
    try:
        runs = parse_program(source, cta.TreeSettings if cta.is_program(source) else Settings)
        targets = _targets(path, runs)
        results = [result for run in runs for result in _carry_out(run, path.parent, options)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    print(as_json([result.to_dict() for result in results]) if json else _report(results))
    for target in dict.fromkeys(targets.values()):
        _write(target, [r for r in results if targets.get(r.settings.output or "") == target])
    if failed := [result for result in results if result.error]:
        raise InputError(
            f"{path}: {len(failed)} of {len(results)} analyses could not run. "
            f"{failed[0].attribute}: {failed[0].error}"
        )


def _carry_out(run: Settings, folder: Path, options: dict[str, Any]) -> Iterable[Result]:
    if isinstance(run, cta.TreeSettings):
        return [cta.carry_out(run, folder, options)]
    return megaoda.carry_out(run, folder, options)


def _report(results: Sequence[Result]) -> str:
    return text.render([block for result in results for block in result.blocks()])


def _targets(path: Path, runs: Sequence[Settings]) -> dict[str, Path]:
    """Where each OUTPUT goes: beside or below the command file, and never over an input."""
    folder = path.parent
    named = {name for run in runs for name in (run.source, run.holdout) if name}
    inputs = [path, *(locate(folder, name) for name in named)]
    targets = {run.output: locate(folder, run.output) for run in runs if run.output}
    for name, target in targets.items():
        if not Path(os.path.realpath(target)).is_relative_to(os.path.realpath(folder)):
            raise InputError(f"OUTPUT {name} lies outside the command file's folder. Change it.")
        check_targets([target], inputs)
    return targets


def _write(target: Path, results: Sequence[Result]) -> None:
    earlier = f"{SIGNATURE}\n".encode()
    if os.path.lexists(target):
        readable = target.is_file() and os.access(target, os.R_OK)
        content = target.read_bytes() if readable else b""
        if not content.startswith(SIGNATURE.encode()):
            tell(f"{target} is another program's file, so it was left as it is.")
            return
        earlier = content if results[0].settings.append else earlier
    write_file(target, earlier + f"\n{_report(results)}\n".encode())
