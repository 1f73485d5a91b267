"""The `public` decorator, which gives a user-facing function its shared options, their help text,
and a check of the arguments that it is called with."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ParamSpec, TypeVar, get_args

from unioda import options as shared
from unioda.errors import InputError, nearest

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

_OTHER_NAMES = {"random_state": "seed", "n_jobs": "threads", "cv": "validate", "groups": "clusters"}
_PARAMETERS = re.compile(r"^Parameters\n-+\n(.*?)(?=^\S[^\n]*\n-{3,}$|\Z)", re.S | re.M)
_FIRST_SECTION = re.compile(r"^(?=\S[^\n]*\n-{3,}$)|\Z", re.M)


def public(call: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Decorates a function that users call, so that it gets its shared options and checks the names
    of its arguments.

    A parameter `**options: Unpack[Group]` stands for the options of that group that the call does
    not name itself. It always gets every one of them, and `help` shows each with its default and
    its meaning. A misspelt option becomes an `InputError` that offers the nearest name.
    """
    parameters: dict[str, inspect.Parameter] = {}
    defaults: dict[str, Any] = {}
    for name, parameter in inspect.signature(call).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            (group,) = get_args(parameter.annotation)
            keys = group.__annotations__.keys() - parameters.keys()
            defaults = {key: shared.DEFAULTS.get(key) for key in MEANINGS if key in keys}
        else:
            parameters[name] = parameter.replace(annotation=parameter.empty)
    for name, default in defaults.items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
    positional = [name for name, one in parameters.items() if one.kind != one.KEYWORD_ONLY]
    unlimited = any(one.kind == one.VAR_POSITIONAL for one in parameters.values())

    @functools.wraps(call)
    def checked(*args: Any, **options: Any) -> Returned:
        for name in options.keys() - parameters.keys():
            meant = _OTHER_NAMES.get(name, name)
            known = sorted(parameters.keys() - {"self"})
            raise InputError(f"{call.__name__}() has no option {name!r}. {nearest(meant, known)}")
        if len(args) > len(positional) and not unlimited:
            first = ", ".join(name for name in positional if name != "self")
            raise InputError(f"Call {call.__name__}({first}), and give every other option by name.")
        return call(*args, **defaults | options)

    vars(checked)["__signature__"] = inspect.Signature(list(parameters.values()))
    checked.__doc__ = _with_shared_options(inspect.getdoc(call) or "", list(parameters))
    return checked


def from_options(kind: Callable[..., Returned], options: Mapping[str, Any]) -> Returned:
    """Builds the dataclass `kind` from the entries of `options` that name its fields. Other entries
    are ignored."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in options.items() if name in names})


def _entries(docstring: str) -> dict[str, str]:
    """Splits the Parameters section of a docstring into a mapping from each parameter's name to the
    text of its entry."""
    section = _PARAMETERS.search(docstring)
    entries = re.split(r"^(?=\S)", section[1], flags=re.M) if section else []
    return {entry.split()[0].lstrip("*"): entry.rstrip() for entry in entries if entry.strip()}


def _with_shared_options(docstring: str, names: list[str]) -> str:
    """Returns the docstring with a Parameters section that has an entry for each of `names`, in
    that order. An entry that the docstring lacks comes from the shared help in `MEANINGS`."""
    entries = MEANINGS | _entries(docstring)
    listed = [entries[name] for name in names if name in entries]
    if not listed:
        return docstring
    place = _PARAMETERS.search(docstring) or _FIRST_SECTION.search(docstring)
    assert place is not None
    before, after = docstring[: place.start()].rstrip(), docstring[place.end() :]
    return "\n".join([before, "", "Parameters", "----------", *listed, "", after])


MEANINGS = {
    name: entry
    for group in vars(shared).values()
    if getattr(group, "__module__", None) == shared.__name__
    for name, entry in _entries(inspect.cleandoc(group.__doc__ or "")).items()
}
"""The help text of each shared option, in the order in which signatures list them."""
