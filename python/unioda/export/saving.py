"""Results as JSON files that hold what prediction and printing need, and no rows of data.

This module deals with the file: its header, its checksum and the messages for a bad one. It
imports the codec only when it is needed, which keeps `import unioda` quick.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from unioda._core import __version__
from unioda.analyses.analysis import Analysis
from unioda.analyses.bands.result import Bands
from unioda.analyses.model import Model
from unioda.analyses.tree.result import Tree
from unioda.classify.predictor import Predictor, save_result
from unioda.classify.rule import Rule
from unioda.errors import InputError
from unioda.export.migration import upgraded, upgraded_regression
from unioda.interface import public
from unioda.regression.result import Regression
from unioda.writing import as_path, write_file

FORMAT = "unioda model"
VERSION = 3
MAX_BYTES = 1 << 30
"""The size in bytes of the largest file that `load` reads. It is several times the size of a saved
model with the most levels allowed."""
KINDS: dict[str, type[Rule | Analysis | Bands]] = {
    kind.__name__.lower(): kind for kind in (Rule, Analysis, Model, Tree, Bands)
}
SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""The exceptions that decoding raises when a saved file's content does not have the expected form.
`load` reports each as a damaged file."""


@save_result.register
def _save(result: Predictor, path: str | os.PathLike[str]) -> None:
    from unioda.export.codec import encode

    saved = {"kind": type(result).__name__.lower()} | encode(result)
    header = {"format": FORMAT, "version": VERSION, "written_by": f"unioda {__version__}"}
    text = json.dumps(header | {"sha256": checksum(saved), "model": saved}, allow_nan=False)
    write_file(path, f"{text}\n".encode())


@public
def load(path: str | os.PathLike[str]) -> Rule | Analysis | Model | Tree | Bands:
    """Loads a rule, analysis, model, tree or bands from a file that `save` wrote, in this
    release or an earlier one. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path
        The JSON file.

    Returns
    -------
    Rule, Analysis, Model, Tree or Bands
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
    from unioda.export.codec import decode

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
    with _refusing_damage(name):
        if type(version) is not int or version < 1:
            raise ValueError("it has no known format version")
        if saved["sha256"] != checksum(saved["model"]):
            raise ValueError("it has changed since it was saved")
        content = upgraded(saved["model"], version)
        return decode(content, KINDS[content["kind"]])


def _restore_regression(saved: Any, cls: type) -> Any:
    """Rebuilds a regression of the class `cls` from the plain data of `Regression.to_dict`, in the
    present or an older form. This is the implementation of `Regression.from_dict`."""
    from unioda.export.codec import decode

    with _refusing_damage("The saved regression"):
        return decode(upgraded_regression(saved), cls)


Regression._restore = _restore_regression


@contextmanager
def _refusing_damage(subject: str) -> Iterator[None]:
    """Turns any failure to read saved content into an `InputError` that names the `subject`."""
    try:
        yield
    except (*SIGNS_OF_DAMAGE, RecursionError, pl.exceptions.PolarsError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{subject} is damaged: {cause:.200}. Save the model again.") from error


def checksum(saved: Any) -> str:
    """Returns the SHA-256 digest of a saved result's plain data. The data is hashed, and not the
    file's bytes, so that indenting and line endings do not matter."""
    return hashlib.sha256(json.dumps(saved, sort_keys=True).encode()).hexdigest()
