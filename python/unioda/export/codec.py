"""Converts results to and from the plain data of JSON, guided by their fields' declared types.

A result is saved field by field. To save one more figure, declare it as a field with a default,
which is what a file that lacks it will get. Three things depart from that:

- The fields that `parts.SAVED_CLASSES` lists hold rows of data, and are left out.
- A private field `_name` keeps the value of the property `name` for a result that has no rows to
  compute it from. The property is what is written, and the field is what is filled on reading.
- A formula is saved as text and parsed again, so a file can call only the formula's own functions.

The types alone decide which classes are built. Nothing in a file names code to import or run.
"""

import dataclasses
import math
import operator
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar, get_args, get_origin

import cattrs
import numpy as np
import polars as pl
from cattrs import cols

from unioda.analyses.scores import Score
from unioda.arrays import Floats
from unioda.data.columns import Label
from unioda.data.formula import parse_factor
from unioda.data.spec import Factor, Spec, Term
from unioda.data.transforms import taught
from unioda.errors import InputError
from unioda.export.parts import SAVED_CLASSES, SCORERS, checked, expect
from unioda.regression.flexible import FlexibleScore
from unioda.regression.plain import defined, plain
from unioda.regression.result import Regression
from unioda.resample.significance import Significance

Part = TypeVar("Part")

_SCALARS: dict[Any, tuple[str, tuple[type, ...]]] = {
    bool: ("true or false", (bool,)),
    int: ("a count", (int,)),
    float: ("a number", (int, float)),
    str: ("text", (str,)),
    Label: ("a label", get_args(Label)),
}
"""For each declared type, its name in a message and the types that it may have in JSON."""

_converter = cattrs.Converter(detailed_validation=False)


def encode(part: object, declared: Any = None) -> Any:
    """Returns a result, or an object within a result, as plain data for JSON. If a `declared` type
    is given, the object is written as that type instead of its own."""
    return _converter.unstructure(part, declared)


def decode(saved: Any, declared: type[Part]) -> Part:
    """Builds the `declared` type from plain data, checking each value and how they fit together.

    Damaged data raises one of `saving.SIGNS_OF_DAMAGE`.
    """
    return _converter.structure(saved, declared)


def _saved_fields(cls: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that are saved, by their keys in the file."""
    if not issubclass(cls, tuple(SAVED_CLASSES)):
        raise NotImplementedError(f"SAVED_CLASSES does not say which fields of {cls} hold rows.")
    left_out = [name for base in cls.__mro__ for name in SAVED_CLASSES.get(base, ())]
    fields = [field for field in dataclasses.fields(cls) if field.name not in left_out]
    return {field.name.removeprefix("_"): field for field in fields}


def _write_fields(cls: type, part: object) -> dict[str, Any]:
    fields = _saved_fields(cls)
    return {key: encode(getattr(part, key), field.type) for key, field in fields.items()}


def _read_fields(saved: Any, cls: type) -> Any:
    fields = _saved_fields(cls)
    keys = filter(fields.__contains__, saved.keys())
    return checked(cls(**{fields[key].name: decode(saved[key], fields[key].type) for key in keys}))


def _read_scalar(saved: Any, declared: Any) -> Any:
    """Returns a single value from a saved file, or raises `ValueError` unless the value already has
    the `declared` type. Left to itself, cattrs would convert "1" to 1."""
    description, types = _SCALARS[declared]
    is_valid = type(saved) in types and (type(saved) is not float or math.isfinite(saved))
    is_valid = is_valid and (declared is not int or 0 <= saved < 2**64)
    expect(is_valid, f"{saved!r:.40} is not {description}")
    return float(saved) if declared is float else saved


def _read_sequence(saved: Any, declared: Any) -> Any:
    """Builds the `declared` list or tuple from a saved list, and refuses any other value. Left to
    itself, cattrs would take text for a sequence of letters."""
    expect(isinstance(saved, list | tuple), f"{saved!r:.40} is not a list")
    items = [decode(item, get_args(declared)[0]) for item in saved]
    return items if get_origin(declared) is list else tuple(items)


def _has_labels_for_keys(declared: Any) -> bool:
    """Tells whether a declared type is a mapping whose keys need not be text. Such a mapping is
    saved as a list of pairs, since JSON would turn its keys into text."""
    return get_origin(declared) in (dict, Mapping) and get_args(declared)[0] is not str


def _write_pairs(mapping: Mapping[Any, Any]) -> list[Any]:
    return [[key, encode(value)] for key, value in mapping.items()]


def _read_pairs(saved: Any, declared: Any) -> dict[Any, Any]:
    return {_read_scalar(key, Label): decode(value, get_args(declared)[1]) for key, value in saved}


def _write_score(score: Score) -> Any:
    """Returns a model's fitted score (`model.regression`) as plain data, and refuses a scikit-learn
    estimator.

    A robust fit is saved as a plain `Regression`, since its further details name rows of the data.
    """
    if not isinstance(score, Regression | FlexibleScore):
        raise InputError(
            f"A saved model is plain data, which cannot hold a fitted {score.estimator}. Pickle "
            "the model, or save its rule with model.rule.save()."
        )
    return encode(score, SCORERS.get(score.estimator, Regression))


def _read_score(saved: Any, _: Any) -> Any:
    return decode(saved, SCORERS.get(saved["estimator"], Regression))


def _write_significance(test: Significance) -> Any:
    """Returns the result of a permutation test as plain data.

    The statistics of the permuted samples (`null_ess`) are used only for plots, so they are rounded
    to four decimals to keep the file small.
    """
    return _write_fields(Significance, dataclasses.replace(test, null_ess=test.null_ess.round(4)))


def _read_spec(saved: Any, _: Any) -> Spec:
    """Rebuilds a `Spec`, the description of a model's design columns, from the plain data of
    `Spec.to_dict()`. That data refers to each factor by its formula text, which is parsed again."""
    learned = decode(saved.get("learned", {}), dict[str, list[float]])
    codes = decode(saved.get("codes", {}), dict[str, tuple[Label, ...]])
    medians = decode(saved["medians"], dict[str, float]) if "medians" in saved else None
    fills = saved.get("fills", {})
    # A formula cannot spell an indicator, so the parser does not know them.
    factors = {factor.name: factor for factor in map(Factor.indicator, medians or ())}
    for name, levels in decode(saved["factors"], dict[str, tuple[Label, ...] | None]).items():
        if name not in factors:
            is_pooled = name in saved.get("pooled", ())
            expression = taught(parse_factor(name), learned)
            factors[name] = Factor(
                expression, levels, codes.get(name, ()), fills.get(name), is_pooled
            )
    terms = [
        Term(tuple(factors[name] for name in term["factors"]), tuple(map(bool, term["baselines"])))
        for term in saved["terms"]
    ]
    spec = Spec(
        formula=decode(saved["formula"], str),
        response=taught(parse_factor(decode(saved["response"], str)), learned),
        intercept=decode(saved["intercept"], bool),
        terms=(),
        missing=decode(saved["missing"], dict[str, list[Label]]),
        medians=medians,
        dates=decode(saved.get("dates", {}), dict[str, bool]),
    )
    return spec.with_terms(map(checked, terms))


_converter.register_unstructure_hook_factory(
    dataclasses.is_dataclass, lambda cls: partial(_write_fields, cls)
)
_converter.register_structure_hook_func(dataclasses.is_dataclass, _read_fields)
_converter.register_structure_hook_func(cols.is_sequence, _read_sequence)
_converter.register_unstructure_hook_factory(
    cols.is_namedtuple, cols.namedtuple_dict_unstructure_factory
)
_converter.register_structure_hook_factory(
    cols.is_namedtuple, cols.namedtuple_dict_structure_factory
)
_converter.register_unstructure_hook_func(_has_labels_for_keys, _write_pairs)
_converter.register_structure_hook_func(_has_labels_for_keys, _read_pairs)
for _declared in _SCALARS:
    _converter.register_structure_hook(_declared, _read_scalar)
_converter.register_unstructure_hook(float, defined)
_FORMS: list[tuple[Any, Any, Any]] = [
    # JSON has no NaN, so an array has null in its place.
    (Floats, plain, lambda saved, _: np.array(saved, np.float64, ndmin=1)),
    (pl.DataFrame, plain, lambda saved, _: pl.DataFrame(saved, infer_schema_length=None)),
    (Score, _write_score, _read_score),
    (Significance, _write_significance, _read_fields),
    (Spec, Spec.to_dict, _read_spec),
]
"""Each type that has a form of its own in the file, with its writer and its reader."""
for _declared, _write, _read in _FORMS:
    _converter.register_unstructure_hook_func(partial(operator.eq, _declared), _write)
    _converter.register_structure_hook_func(partial(operator.eq, _declared), _read)
