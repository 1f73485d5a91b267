"""Finds the Parquet files that a path, a folder or a pattern stands for."""

import fnmatch
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from unioda.errors import InputError, quoted

SUFFIXES = (".parquet", ".pq")
_SIGNATURE = b"PAR1\x15"
"""The first bytes of a Parquet file: the format's magic number "PAR1", and the byte after it, which
no CSV heading would have."""
_TABLE_LOGS = {"_delta_log": "scan_delta", "metadata/*.metadata.json": "scan_iceberg"}


def is_parquet(place: Path) -> bool:
    """Tells whether a path is a Parquet file, or a folder or pattern that should hold some.

    Hive and others give their files no suffix, or another one, so the first bytes count too.
    """
    if not os.path.isfile(place):
        return os.path.isdir(place) or is_pattern(place)
    if place.suffix.lower() in SUFFIXES:
        return True
    try:
        with place.open("rb") as file:
            return file.read(len(_SIGNATURE)) == _SIGNATURE
    except OSError as error:
        raise InputError(f"{place}: The file cannot be read ({error.strerror}).") from error


def is_pattern(place: Path) -> bool:
    return not os.path.exists(place) and any(sign in str(place) for sign in "*?[")


def find_files(places: Sequence[Path]) -> tuple[dict[Path, Path], list[str]]:
    """Finds the Parquet files among `places`, each of which is a file, a folder or a glob pattern.

    Returns a mapping from each file's absolute path to its path within its folder or pattern. With
    the mapping come notes on any files that were left out as not Parquet, or were included despite
    an unusual suffix.
    """
    files: dict[Path, Path] = {}
    skipped: list[str] = []
    for place in places:
        if os.path.isfile(place) and not is_parquet(place):
            raise InputError(f"{place}: A list of files must be all Parquet files.")
        root = _root(place)
        entries = sorted({entry for entry in _entries(place) if not entry.is_dir()})
        chosen = {file.absolute(): file.relative_to(root) for file in entries if is_parquet(file)}
        if not chosen:
            raise InputError(f"{place}: There is no such file, and no Parquet file within it.")
        if not os.path.isfile(place):
            _refuse_table_logs(list(chosen))
        files |= chosen
        skipped += [str(file.relative_to(root)) for file in entries if file.absolute() not in files]
    notes = (
        [f"These files are not Parquet, and are left out: {quoted(skipped)}."] if skipped else []
    )
    # Among files with the usual suffix, one without it may be a spare copy.
    odd = [str(name) for name in files.values() if name.suffix.lower() not in SUFFIXES]
    if 0 < len(odd) < len(files):
        notes.append(f"These files are Parquet too, and their rows are included: {quoted(odd)}.")
    return files, notes


def belongs_to(target: Path, place: Path) -> bool:
    """Tells whether the file `target` is one of the Parquet files of the folder or glob pattern
    `place`, or would become one once it is written.

    Symbolic links are resolved, so a file is recognised under any of its names.
    """
    if not (os.path.isdir(place) or is_pattern(place)):
        return False
    real = Path(os.path.realpath(target))
    members = {Path(os.path.realpath(entry)) for entry in _entries(place)}
    if os.path.isfile(real) and real in members:
        return is_parquet(real)
    if target.suffix.lower() not in SUFFIXES or _is_hidden(real.name):
        return False
    folders = glob.glob(str(place.parent), recursive=True) if is_pattern(place) else []
    beside = str(real.parent) in map(os.path.realpath, folders)
    return real.parent in members or (beside and fnmatch.fnmatch(real.name, place.name))


def _root(place: Path) -> Path:
    """Returns the folder that holds a file, or all the matches of a pattern."""
    while is_pattern(place):
        place = place.parent
    return place.parent if os.path.isfile(place) else place


def _is_hidden(name: str) -> bool:
    """Tells whether a name is one under which writers such as Spark keep logs and unfinished parts.

    A partition such as _id=1 is data, although it starts with an underscore.
    """
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _entries(place: Path) -> Iterator[Path]:
    """Yields the files and folders that `place` names or matches, and all that are below them."""
    if os.path.exists(place):
        yield from _walk(place, {})
        return
    root = _root(place)
    for match in map(Path, glob.glob(str(place), recursive=True)):
        if not any(map(_is_hidden, match.relative_to(root).parts)):
            yield from _walk(match, {})


def _walk(entry: Path, visited: dict[str, Path]) -> Iterator[Path]:
    """Yields a path and all below it, and refuses a link that would lose or repeat rows."""
    if not entry.exists():
        raise InputError(f"{entry} is a link that leads nowhere. Mend it or remove it.")
    yield entry
    if entry.is_dir():
        first = visited.setdefault(os.path.realpath(entry), entry)
        if first != entry:
            raise InputError(
                f"{first} and {entry} are one folder, whose rows would count twice. "
                "Remove the link, or list the folders to read."
            )
        for child in sorted(entry.iterdir()):
            if not _is_hidden(child.name):
                yield from _walk(child, visited)


def _refuse_table_logs(files: Sequence[Path]) -> None:
    """Refuses the files of a Delta or Iceberg table, which may still hold deleted rows."""
    for folder in {folder for file in files for folder in file.parents}:
        for log, scanner in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise InputError(
                    f"{folder} keeps a log of its rows, and its files include deleted ones. "
                    f"Pass polars.{scanner}(path) as the data."
                )
