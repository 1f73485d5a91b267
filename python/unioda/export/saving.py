"""Results as JSON files that hold what prediction and printing need, and no rows of data."""

import hashlib
import json
import os
from typing import Any

from unioda._core import __version__
from unioda.classify.predictor import Predictor, save_result
from unioda.errors import InputError
from unioda.export.migration import from_version_1
from unioda.export.results import KINDS
from unioda.export.values import choice, expect
from unioda.interface import public
from unioda.writing import as_path, write_file

FORMAT = "unioda model"
VERSION = 2
MAX_BYTES = 1 << 30
"""Several times the size of a model with the most levels allowed."""
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


@save_result.register
def _save(result: Predictor, path: str | os.PathLike[str]) -> None:
    name, kind = next(item for item in KINDS.items() if item[1].type is type(result))
    saved = {"kind": name} | kind.write(result)
    header = {"format": FORMAT, "version": VERSION, "written_by": f"unioda {__version__}"}
    text = json.dumps(header | {"sha256": checksum(saved), "model": saved}, allow_nan=False)
    write_file(path, f"{text}\n".encode())


@public
def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` wrote, in this release or an earlier one. Loading runs no code.

    Parameters
    ----------
    path : str or path
        The JSON file.

    Returns
    -------
    Rule, Analysis, Model or Tree
        The kind that was saved. It predicts, exports and reports, but holds no rows of data.

    Examples
    --------
    >>> import tempfile
    >>> model = unioda.fit("PID ~ selfLR + age", "examples/anes96.csv", permutations=99)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/party.json")
    ...     str(unioda.load(f"{folder}/party.json")) == str(model)
    True
    """
    file = as_path(path)
    name = repr(str(file))
    try:
        saved = json.loads(file.read_bytes()) if file.stat().st_size <= MAX_BYTES else None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name} is damaged or is not a saved model: it is not JSON.") from error
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved model. Write one with its save() method.")
    version = saved.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, and this unioda reads up to {VERSION}. "
            "Upgrade unioda to load it."
        )
    try:
        expect(type(version) is int and version >= 1, "it has no known format version")
        expect(saved["sha256"] == checksum(saved["model"]), "it has changed since it was saved")
        content = from_version_1(saved["model"]) if version == 1 else saved["model"]
        return KINDS[choice(content["kind"], KINDS)].read(content)
    except _SIGNS_OF_DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{name} is damaged: {cause:.200}. Save the model again.") from error


def checksum(saved: Any) -> str:
    """Of the content and not its bytes, so that indenting or line endings do not matter."""
    return hashlib.sha256(json.dumps(saved, sort_keys=True).encode()).hexdigest()
