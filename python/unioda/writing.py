"""Writes a file so that a failure leaves the old one whole, and never writes over the data."""

import os
import shutil
from pathlib import Path

from unioda.errors import InputError

_is_data: dict[tuple[int, int, int], bool] = {}
"""Maps each file that this process has read or written, by its `_identity`, to True if it was read
as the user's data and to False if this process wrote it.

A result cannot keep this list, since the frame that it came from may have been filtered or joined
after it was read.
"""


def as_path(path: object) -> Path:
    """Returns the user's path with `~` expanded, and refuses anything that is not a path."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected the path of a file, not {path!r:.60}.")
    return Path(os.path.expanduser(path))


def protect(path: Path) -> None:
    """Marks a file as data, which `write_file` will not replace, unless this process wrote it."""
    _is_data.setdefault(_identity(path), True)


def _identity(path: Path) -> tuple[int, int, int]:
    """Returns a key for a file that is the same under all its names, until the file changes."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Writes the content beside `path`, and then moves the finished file into its place."""
    target = as_path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(content)  # A pipe or device must not be replaced.
        elif target.exists() and _is_data.get(_identity(target)):
            raise InputError(
                f"Writing {str(target)!r} would overwrite a file that was read as data. "
                "Choose another name, or delete the file first."
            )
        else:
            _replace(Path(os.path.realpath(target)), content)
            _is_data[_identity(target)] = False
    except OSError as error:
        raise InputError(f"Cannot write {str(target)!r}: {error.strerror}.") from error


def _replace(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
