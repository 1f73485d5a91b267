"""Turns the options of a Python call into the flags of a command, and their text into values.

A command gets a flag for every shared option that its call takes, with the default and the help
that `unioda.options` declares. A number, a switch or a single word needs nothing in this module.
Any other option needs a converter in `_CONVERTED`, whose docstring is added to the flag's help.
"""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter as Argument
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, is_typeddict

from cyclopts import CycloptsError, Parameter, Token

from unioda import options as shared
from unioda.data.columns import Label, tidy
from unioda.data.files.folders import is_pattern
from unioda.data.missing import Missing
from unioda.errors import InputError
from unioda.interface import MEANINGS
from unioda.writing import as_path

_WITHOUT_FLAG = ("data", "formula", "executor", "estimator_options")
"""The names of the shared parameters that get no flag, because a command takes them by position or
they cannot be typed as text."""
_SWITCHED_OFF = {"weighted": "--unweighted", "labels": "--codes", "categorical": "--ordered"}
"""Maps the name of an option to the flag that sets the option to False."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


def _converted(convert: Callable[..., Any], shown_as: Any = str) -> Any:
    """The annotation of a flag whose text becomes a value by `convert`.

    `shown_as` is the type that the help shows. If it is `list[str]` the flag may be repeated, and
    `convert` gets one argument for each use.
    """

    def convert_tokens(_: object, tokens: Sequence[Token]) -> Any:
        flag = tokens[0].keyword
        texts = [token.value for token in tokens]
        # A value may start with a minus sign, so a flag without one would swallow the next flag.
        for text in texts:
            if re.fullmatch(r"--[a-z].*|-[oh]", text):
                raise CycloptsError(msg=f"{flag} needs a value before {text}.")
        try:
            return convert(*texts)
        except InputError as error:
            raise CycloptsError(msg=f"{flag} {error}") from None

    parsing = Parameter(converter=convert_tokens, allow_leading_hyphen=True, n_tokens=1)
    return Annotated[shown_as, parsing, convert.__doc__ or ""]


# The message of a converter's error follows the name of the flag.


def _whole(text: str) -> int:
    # Left to itself, cyclopts would round 1.5.
    if not re.fullmatch(r"-?[0-9_]{1,30}|[0-9]{1,9}e[0-9]", text):
        raise InputError(f"must be a whole number, not {text[:40]!r}.")
    return int(float(text)) if "e" in text else int(text)


def _items(*texts: str) -> list[str]:
    # An item that holds a comma stands in double quotes, as in a CSV file.
    try:
        rows = [next(csv.reader([text], skipinitialspace=True)) for text in texts]
    except csv.Error as error:
        raise InputError("must be a list with commas between its items.") from error
    return [word.strip() for row in rows for word in row]


def _names(*texts: str) -> list[str] | None:
    """Put commas between them."""
    return _items(*texts) or None


def _labels(text: str) -> list[Label]:
    """Put commas between them, as in None,Mild,Severe."""
    return [tidy(float(word)) if _NUMBER.fullmatch(word) else word for word in _items(text)]


def _numbers(text: str) -> list[float]:
    try:
        return list(map(float, _items(text)))
    except ValueError:
        raise InputError(f"must be numbers with commas between, not {text[:80]!r}.") from None


def _number_or_word(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]{1,30}", text) else text


def _direction(text: str) -> list[Label] | str:
    """Give an order with commas, as in 2,1,3."""
    return _labels(text) if "," in text else text


def _missing_codes(*texts: str) -> Missing:
    """Write -9,99 for all, or repeat age=98,99 for each. With age= alone, every age is real."""
    by_column: dict[str, list[Label]] = {}
    for text in texts:
        column, _, codes = text.rpartition("=")
        by_column.setdefault(column, []).extend(_labels(codes))
    if "" in by_column and len(by_column) > 1:
        raise InputError("mixes two forms. Name a column in every --missing, or in none.")
    return by_column.get("", by_column) or None


def _requirements(*texts: str) -> dict[str, Any] | None:
    """Write sensitivity=90, or for one level sensitivity:severe=90. Repeat the flag for more."""
    by_measure: dict[str, Any] = {}
    for text in texts:
        if not (parts := re.fullmatch(r"([\w-]+)(?::(.+))?=([0-9]*\.?[0-9]+)%?", text)):
            raise InputError(f"must be like sensitivity=90 or share:severe=10, not {text[:80]!r}.")
        measure = parts[1].replace("-", "_")
        levels = by_measure.setdefault(measure, {})
        named = _labels(parts[2]) if parts[2] else [None]
        if levels and (None in levels or any(one is None or one in levels for one in named)):
            raise InputError(f"gives {measure} twice. Give it once, or once for each level.")
        levels |= dict.fromkeys(named, float(parts[3]))
    return {measure: levels.get(None, levels) for measure, levels in by_measure.items()} or None


def _validation(text: str) -> Path | int | str | None:
    """Write auto, loo, a number of folds, none, or the path of the hold-out rows."""
    value = _number_or_word(text or "auto")
    if isinstance(value, int) or value in ("auto", "loo", "none"):
        return None if value == "none" else value
    if not (as_path(value).exists() or is_pattern(Path(value))):
        raise InputError(f"{text!r} is not auto, loo, none, a number or a file.")
    return Path(value)


WHOLE = _converted(_whole, int)
NUMBERS = _converted(_numbers)
NAMES = _converted(_names, list[str])
WHOLE_OR_WORD = _converted(_number_or_word)

_CONVERTED = {
    "levels": _converted(_labels),
    "min_size": _converted(lambda text: tidy(float(text)), float),
    "at_least": _converted(_requirements, list[str]),
    "at_most": _converted(_requirements, list[str]),
    "confidence": float,
    "missing": _converted(_missing_codes, list[str]),
    "permutations": WHOLE_OR_WORD,
    "validate": _converted(_validation),
    "direction": _converted(_direction),
    "force": NAMES,
    "by": NAMES,
}
_DECLARED_TYPES = {
    name: kind
    for group in filter(is_typeddict, vars(shared).values())
    for name, kind in group.__annotations__.items()
}


def add_flags(command: Any, defaults: Mapping[str, Any], particular: Mapping[str, Any]) -> None:
    """Replaces `**options` in a command's signature by the parameters that become its flags.

    `defaults` has the options of the Python call, and each shared one among them gets a flag.
    `particular` has the annotation of each further flag, which the command's docstring describes.
    The command gets only the flags that were typed, so the defaults in force are the call's.
    """
    annotations = dict(particular)
    for name in MEANINGS:
        if name in defaults and name not in (*_WITHOUT_FLAG, *particular):
            annotations[name] = _shared_annotation(name)
    *parameters, _ = signature(command).parameters.values()
    for name, annotation in annotations.items():
        default = defaults.get(name)
        if default is not None and default is not False:
            annotation = Annotated[annotation, Parameter(show_default=True)]
        flag = Argument(name, Argument.KEYWORD_ONLY, default=default, annotation=annotation)
        parameters.append(flag)
    command.__signature__ = Signature(parameters)
    command.__annotations__ = {}  # cyclopts would prefer them to those of the signature.


def _shared_annotation(name: str) -> Any:
    """The annotation of a shared option's flag: how its text is read, and its help."""
    switch = Annotated[bool, Parameter(negative=f"--no-{name.replace('_', '-')}")]
    by_type: dict[Any, Any] = {
        int: WHOLE,
        int | None: WHOLE,
        float: float,
        bool: bool,
        bool | None: switch,
    }
    annotation = _CONVERTED.get(name) or by_type.get(_DECLARED_TYPES.get(name), str)
    meaning = " ".join(MEANINGS[name].partition("\n")[2].split()).partition("In Python")[0]
    syntax = [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]
    text = " ".join([meaning, *syntax])
    return Annotated[annotation, Parameter(help=text, group="Options shared with the Python call")]


def spellings(flags: Sequence[str]) -> dict[str, Callable[[Any], str]]:
    """Returns a mapping from each option of a command with these `flags` to a function that writes
    the option as it is typed, given a value. Error messages read the mapping from
    `errors.FLAGS`."""
    names = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
    names += [name for name, flag in _SWITCHED_OFF.items() if flag in flags]
    # A message that advises the call ols() names the command that mirrors it.
    return {name: partial(_spelling, name) for name in names} | {"ols": lambda _: "unioda regress"}


def _spelling(name: str, value: Any) -> str:
    """An option's flag as it is typed with a value, or by itself if the value is `...`."""
    flag = f"--{name.replace('_', '-')}"
    if value is ... or value is True:
        return flag
    if value is False:
        return _SWITCHED_OFF.get(name, f"no {flag}")
    if isinstance(value, Mapping):
        codes = [f"{column}={_typed(codes)}" for column, codes in value.items()]
        return " ".join(_spelling(name, text) for text in codes)
    text = _typed(value)
    return f"{flag} {text}" if re.fullmatch(r"[-\w.,=]+", text) else f'{flag} "{text}"'


def _typed(value: Any) -> str:
    """A Python value as the text that a converter would read it from."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)
