"""What every public call shares: the meaning of its options, its help, and its door check."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from unioda.errors import InputError, nearest

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

SHARED_OPTIONS = {
    "formula": ("str", 'The model, such as "y ~ age + C(region)".'),
    "data": (
        "path, frame or mapping",
        "A file, a folder or pattern of Parquet files, a polars, pandas or Arrow table, or a "
        "mapping from names to columns.",
    ),
    "levels": (
        "list, optional",
        "The outcome's levels from low to high. Needed for text that carries no order.",
    ),
    "missing": (
        "list or mapping, optional",
        "Codes that mean no answer, for every column or by column.",
    ),
    "weights": (
        "str or array, optional",
        "Sampling weights, where each row is one case. A column's name or an array.",
    ),
    "counts": (
        "str or array, optional",
        "Frequencies, where each row stands for that many cases. A column's name or an array.",
    ),
    "clusters": (
        "str or array, optional",
        "Labels of rows that are not independent, such as a person, a site or a sampling unit. "
        "Keep repeated measures in order of time, so that a permutation test allows for their "
        "serial correlation.",
    ),
    "strata": (
        "str or array, optional",
        "Labels of the groups within which sampling or assignment happened.",
    ),
    "objective": (
        "str or matrix",
        'What the rule maximises: "ess", "accuracy", "kappa", "mae", "return", or a matrix of '
        "gains with a row for each actual level and a column for each prediction.",
    ),
    "direction": (
        "str, list or mapping",
        'The order of the classes as scores rise: "ascending", "descending", "monotone" (the '
        'better of those two), "any", the classes in order, or a mapping from category to class.',
    ),
    "degenerate": ("bool", "Whether a level may go unpredicted."),
    "min_size": (
        "int or float",
        "The fewest cases in a segment, or below 1 their least share of all the cases.",
    ),
    "categorical": (
        "bool, optional",
        "Whether the attribute's values have no order. By default, only unordered text.",
    ),
    "samples": (
        "str or array, optional",
        "The sample of each row, to find the one rule that does best in its worst sample.",
    ),
    "permutations": (
        '"auto" or int',
        'How many permutations the test draws. "auto" plans about ten seconds, a number is run '
        "in full, and 0 skips the test.",
    ),
    "stop_after": ("int, optional", "Stop permuting at this many exceedances."),
    "validate": (
        '"auto", "loo", int, splitter, list, data or None',
        "How rows are held out: a number of folds, leave-one-out, a scikit-learn splitter, a "
        "list of (train, test) positions, or separate hold-out data. None skips validation.",
    ),
    "estimator_options": ("mapping, optional", "Options of the estimator, by name."),
    "select": ("str, optional", 'How terms are chosen: "best_subsets" or "stepwise".'),
    "force": ("str or list, optional", "Terms that a selection must keep."),
    "covariance": (
        "str",
        'Where standard errors come from. "auto" allows for unequal variances, weights, clusters '
        'and strata. "classical" assumes equal variance, as R\'s lm does. "HC3" and "survey" are '
        'those of the sandwich and survey packages, and "CR3" is the default under a design.',
    ),
    "id": (
        "str or array, optional",
        "Your own name for each row, by which flagged rows are shown.",
    ),
    "by": ("str or list, optional", "Columns whose groups are analysed apart."),
    "executor": (
        "Executor or dask Client, optional",
        "A `concurrent.futures` executor or a Dask client that shares the work.",
    ),
    "seed": ("int", "One seed gives one answer, whatever the threads or the machine."),
    "threads": ("int, optional", "How many cores to use. By default, all of them."),
    "progress": (
        "bool, optional",
        "Whether to show a bar after a second. By default, on a terminal or in a notebook.",
    ),
}
"""The type and meaning of each option that several calls take."""

_OTHER_NAMES = {"random_state": "seed", "n_jobs": "threads", "cv": "validate", "groups": "clusters"}
_PARAMETERS = re.compile(r"^Parameters\n-+\n(.*?)(?=^\S[^\n]*\n-{3,}$|\Z)", re.S | re.M)
_FIRST_SECTION = re.compile(r"^(?=\S[^\n]*\n-{3,}$)|\Z", re.M)


def public(call: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Marks a call that users make.

    A misspelt option becomes an `InputError` that offers the nearest name. `help` shows the
    signature without its annotations, and every shared option that the docstring leaves out.
    """
    signature = inspect.signature(call)
    parameters = signature.parameters
    known = frozenset(parameters)
    positional = [name for name, one in parameters.items() if one.kind != one.KEYWORD_ONLY]
    unlimited = any(one.kind == one.VAR_POSITIONAL for one in parameters.values())

    @functools.wraps(call)
    def checked(*args: Parameters.args, **options: Parameters.kwargs) -> Returned:
        for name in options.keys() - known:
            meant = _OTHER_NAMES.get(name, name)
            raise InputError(
                f"{call.__name__}() has no option {name!r}. {nearest(meant, sorted(known))}"
            )
        if len(args) > len(positional) and not unlimited:
            first = ", ".join(name for name in positional if name != "self")
            raise InputError(f"Call {call.__name__}({first}), and give every other option by name.")
        return call(*args, **options)

    bare = [one.replace(annotation=one.empty) for one in parameters.values()]
    vars(checked)["__signature__"] = inspect.Signature(bare)
    checked.__doc__ = _with_shared_options(inspect.getdoc(call) or "", list(parameters))
    return checked


def _with_shared_options(docstring: str, names: list[str]) -> str:
    """The docstring with an entry for each parameter, in the order of the signature."""
    section = _PARAMETERS.search(docstring)
    entries = re.split(r"^(?=\S)", section[1], flags=re.M) if section else []
    own = {entry.split()[0].lstrip("*"): entry.rstrip() for entry in entries if entry.strip()}
    listed = [own.get(name) or _entry(name) for name in names if name in {*own, *SHARED_OPTIONS}]
    if not listed:
        return docstring
    place = section or _FIRST_SECTION.search(docstring)
    assert place is not None
    before, after = docstring[: place.start()].rstrip(), docstring[place.end() :]
    return "\n".join([before, "", "Parameters", "----------", *listed, "", after])


@functools.cache
def _entry(name: str) -> str:
    kind, meaning = SHARED_OPTIONS[name]
    return f"{name} : {kind}\n" + textwrap.indent(textwrap.fill(meaning, 84), "    ")
