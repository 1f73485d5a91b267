"""Models as JSON files that hold what prediction and printing need, and no rows of data."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

import numpy as np

from unioda._core import __version__
from unioda.analyses.model import Model, Standard
from unioda.arrays import Floats
from unioda.classify.objectives import OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.levels import Outcome
from unioda.errors import InputError
from unioda.regression.geometry import numbers, plain
from unioda.regression.result import Regression
from unioda.resample.results import Gain, Significance
from unioda.writing import as_path, write_file

FORMAT = "unioda model"
VERSION = 1
MAX_BYTES = 1 << 30
"""Several times the size of a model with the most levels allowed."""

METHODS = ("folds", "loo", "given", "holdout", "split")


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes the model. An older file at `path` stays whole until the new one is complete."""
    saved = model.to_dict() | {
        "scale": model.rule.outcome.to_dict(),
        # A robust fit would add the numbers of the rows that it left out.
        "regression": Regression.to_dict(model.regression),
    }
    for side, rule in (saved, model.rule), (saved["standard"], model.standard.rule):
        side["rule"] |= {"printed_cutpoints": rule.printed_cutpoints, "margin": rule.margin}
    if model.significance:
        saved["significance"]["null_ess"] = plain(model.significance.null_ess.round(4))
    header = {"format": FORMAT, "version": VERSION, "written_by": f"unioda {__version__}"}
    text = json.dumps(header | {"sha256": checksum(saved), "model": saved}, allow_nan=False)
    write_file(path, f"{text}\n".encode())


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a model that `Model.save` wrote. The file is data: loading it runs no code."""
    file = as_path(path)
    name = repr(str(file))
    try:
        saved = json.loads(file.read_bytes()) if file.stat().st_size <= MAX_BYTES else None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name} is damaged or is not a saved model: it is not JSON.") from error
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved model. Write one with Model.save().")
    version = saved.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, and this unioda reads up to {VERSION}. "
            "Upgrade unioda to load it."
        )
    try:
        _expect(type(version) is int and version == VERSION, "it has no known format version")
        _expect(saved["sha256"] == checksum(saved["model"]), "it has changed since it was saved")
        return _model(saved["model"])
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{name} is damaged: {cause:.200}. Save the model again.") from error


def checksum(saved: Any) -> str:
    """Of the content and not its bytes, so that indenting or line endings do not matter."""
    return hashlib.sha256(json.dumps(saved, sort_keys=True).encode()).hexdigest()


def _model(saved: Any) -> Model:
    scale = Outcome.from_dict(saved["scale"])
    _expect(_ascending(scale.values), "the levels' values are out of order")
    standard = Standard(**_side(saved["standard"], scale))
    side = _side(saved, scale)
    _expect(type(side["validation"]) is type(standard.validation), "a validation is missing")
    _expect(type(saved["notes"]) is list, "the notes are not a list")
    return Model(
        **side,
        **_fields(saved, _text, "outcome", "attribute", "formula", "estimator"),
        **_fields(saved, _whole, "n", "dropped"),
        objective=_choice(saved["objective"], OBJECTIVES),
        direction=_choice(saved["direction"], ("ascending", "descending")),
        select=_optional(_text, saved["select"]),
        significance=_optional(_significance, saved["significance"]),
        gain=_optional(_gain, saved["gain"]),
        notes=tuple(map(_text, saved["notes"])),
        regression=Regression.from_dict(saved["regression"]),
        standard=standard,
    )


def _side(saved: Any, scale: Outcome) -> dict[str, Any]:
    """The fields that the optimised and the standard rule both have."""
    return {
        "rule": _rule(saved["rule"], scale),
        "training": Performance(**_tables(saved["training"], scale)),
        "validation": _optional(lambda part: _validation(part, scale), saved["validation"]),
    }


def _rule(saved: Any, scale: Outcome) -> Rule:
    cuts = tuple(map(_real, saved["cutpoints"]))
    classes = tuple(scale.levels[scale.levels.index(level)] for level in saved["classes"])
    _expect(_ascending(cuts), "the cuts are out of order")
    _expect(len(set(classes)) == len(classes) == len(cuts) + 1, "cuts and classes disagree")
    # The true gaps are scores of training rows. These narrower ones give the same printed cuts.
    printed = (_real(float(_text(text))) for text in saved["printed_cutpoints"])
    gaps = tuple(
        (math.nextafter(min(pair), -math.inf), math.nextafter(max(pair), math.inf))
        for pair in zip(cuts, printed, strict=True)
    )
    margin, ess = _real(saved["margin"]), _optional(_real, saved["ess"])
    _expect(margin >= 0, "the margin is negative")
    return Rule(
        scale, cuts, classes, gaps=gaps, margin=margin, ess=ess, dropped=_whole(saved["dropped"])
    )


def _tables(saved: Any, scale: Outcome) -> dict[str, Any]:
    def table(rows: Any) -> Floats:
        cells = numbers(rows, (len(scale.levels),) * 2, complete=True)
        with np.errstate(over="ignore"):
            _expect(cells.min() >= 0 and 0 < cells.sum() < np.inf, "a table has impossible counts")
        return cells

    return {
        "levels": scale.levels,
        "values": tuple(scale.values.tolist()),
        "confusion": table(saved["confusion"]),
        "cases": _optional(table, saved["cases"]),
        "dropped": _whole(saved["dropped"]),
    }


def _validation(saved: Any, scale: Outcome) -> Validation:
    return Validation(
        **_tables(saved, scale),
        **_fields(saved, _whole, "folds", "repeats", "unseen"),
        method=_choice(saved["method"], METHODS),
        fisher_p=_optional(_share, saved["fisher_p"]),
    )


def _significance(saved: Any) -> Significance:
    lower, upper = map(_share, saved["p_interval"])
    return Significance(
        **_fields(saved, _whole, "permutations", "exceedances", "seed"),
        **_fields(saved, _flag, "exact", "stopped_early"),
        p_value=_share(saved["p_value"]),
        p_interval=(lower, upper),
        chance_ess=_optional(_real, saved["chance_ess"]),
        subsample=_optional(_whole, saved["subsample"]),
        null_ess=numbers(saved["null_ess"], (-1,)),
    )


def _gain(saved: Any) -> Gain:
    return Gain(
        **_fields(saved, _real, "estimate", "lower", "upper"), trusted=_flag(saved["trusted"])
    )


def _fields(saved: Any, read: Callable[[Any], Any], *names: str) -> dict[str, Any]:
    return {name: read(saved[name]) for name in names}


def _optional(read: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else read(value)


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _ascending(values: Any) -> bool:
    return all(map(math.isfinite, values)) and all(low < high for low, high in pairwise(values))


def _checked(value: Any, valid: bool, kind: str) -> Any:
    _expect(valid, f"{value!r:.40} is not {kind}")
    return value


def _text(value: Any) -> Any:
    return _checked(value, type(value) is str, "text")


def _choice(value: Any, choices: Collection[str]) -> Any:
    return _checked(value, value in choices, f"one of {', '.join(choices)}")


def _flag(value: Any) -> Any:
    return _checked(value, type(value) is bool, "true or false")


def _whole(value: Any) -> Any:
    return _checked(value, type(value) is int and 0 <= value < 2**64, "a count")


def _real(value: Any) -> float:
    return float(_checked(value, type(value) in (int, float) and math.isfinite(value), "a number"))


def _share(value: Any) -> float:
    return _real(_checked(value, 0 <= _real(value) <= 1, "a probability"))
