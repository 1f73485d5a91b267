"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
from pathlib import Path

from unioda.errors import InputError


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected the path of a file, not {path!r:.60}.")
    return Path(os.path.expanduser(path))


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Writes beside `path`, then moves the finished file into its place."""
    target = as_path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(content)  # A pipe or device must not be replaced.
        else:
            _replace(Path(os.path.realpath(target)), content)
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
