"""Finds codes for no answer, such as 99, that were left among a column's real values."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.data.columns import Scale, categories, scale_of, tidy
from unioda.data.missing import Missing, missing_codes, missing_columns
from unioda.errors import InputError, option, quoted

STRAY_GAP = 10
"""A value is suspected of being a code for no answer if its gap from the other values is about this
many times the median gap between neighbouring values, or more."""
STRAY_LEVELS = 3
"""The most distinct values at one end of a column that can be suspected of being codes for no
answer. Such codes come in short runs, such as 97, 98, 99."""
NEGATIVE_CODES = 6
"""The most distinct values at the low end of a numeric quantity that can be suspected of being
codes for no answer. Surveys use many negative codes, such as -94 to -99."""

_USUAL_CODE = re.compile(r"-[789]|-?(9+[6-9]|88+|77+)(\.9+)?")
"""Matches the commonest codes for no answer, such as -9, 88 and 999. These numbers are suspected at
a smaller distance from a column's real values than other numbers are."""
_NO_ANSWER = re.compile(
    r"\W*(do ?n.?t know|dk\b|no (answer|response)|not (applicable|asked|answered)|missing\W*$)",
    re.IGNORECASE,
)


def far_levels(numbers: Sequence[Any]) -> list[Any]:
    """Returns the few values at either end of ascending `numbers` that lie far from the rest."""
    gaps = [high - low for low, high in itertools.pairwise(numbers)]
    usual = sorted(gaps)[(len(gaps) - 1) // 2] if gaps else 0
    strays: set[Any] = set()
    for place, gap in enumerate(gaps, 1):
        if gap >= STRAY_GAP * usual and min(place, len(numbers) - place) <= STRAY_LEVELS:
            strays.update(numbers[place:] if 2 * place >= len(numbers) else numbers[:place])
    return sorted(strays)


def detached_levels(numbers: Sequence[Any]) -> list[Any]:
    """Returns the few values at either end of ascending `numbers` that a wider gap separates from
    an evenly spaced scale. For 1, 2, 3, 4, 5, 8 the result is [8]."""
    gaps = [high - low for low, high in itertools.pairwise(numbers)]
    # The scale is the longest run of equal gaps.
    runs = (list(run) for _, run in itertools.groupby(range(len(gaps)), gaps.__getitem__))
    scale = max(runs, key=len, default=None)
    if scale is None:
        return []
    below = numbers[: scale[0]]
    above = numbers[scale[-1] + 2 :]
    parting = [gaps[place] for place in (scale[0] - 1, scale[-1] + 1) if 0 <= place < len(gaps)]
    few = max(len(below), len(above)) <= min(STRAY_LEVELS, len(scale) + 1)
    return [*below, *above] if few and all(gap > gaps[scale[0]] for gap in parting) else []


def labelled_strays(scale: Scale, labels: Sequence[Any]) -> list[str]:
    """Returns the value labels among `labels` that seem to mean no answer, because their code in
    `scale` lies apart from the other codes or their wording is like "Don't know"."""
    if not scale.is_numeric:
        return []
    codes = sorted(scale.codes)
    named = {code for label, code in scale.code_of.items() if label != str(code)}
    strays = set(far_levels(sorted(scale.code_of[label] for label in labels)))
    detached = detached_levels(codes)
    rest = [code for code in codes if code not in detached]
    # In a scale labelled only at its ends, a gap below the top is just answers that nobody gave.
    if {rest[0], rest[-1]} <= named:
        strays = set(detached) | (strays - set(rest) if detached else strays)
    worded = set(filter(_NO_ANSWER.match, labels)) if len(labels) > 2 else set()
    return [label for label in labels if scale.code_of[label] in strays or label in worded]


def stray_error(subject: str, shown: Sequence[Any], codes: list[Any], remedy: str) -> InputError:
    """Builds the error that refuses a column for holding suspected codes for no answer.

    `subject` names the column, `shown` has the suspect values as the message displays them, `codes`
    has them as `missing=` would list them, and `remedy` says how to keep them as real values.
    """
    return InputError(
        f"{subject} has {quoted(shown)}, apart from its other values. If that means no "
        f"answer, pass {option('missing', codes)}; if it is real, {remedy}."
    )


def check_quantity(
    series: pl.Series, missing: Missing, annotations: Mapping[float, str] | None = None
) -> None:
    """Refuses what looks like a code for no answer in a column that is used as a quantity.

    An empty list for the column in `missing` says that all its values are real. `annotations`
    are the labels that a file gave to some of its numbers.
    """
    name = series.name
    if name in missing_columns(missing) and not missing_codes(missing, name):
        return
    strays: list[Any] = []
    codes: list[Any] = []
    labelled = annotations or {}
    if (scale := scale_of(series)) is not None and scale.ordered and not scale.is_bare:
        strays = labelled_strays(scale, categories(series)[0])
        codes = [scale.code_of[label] for label in strays]
    elif series.dtype.is_numeric() and _may_have_strays(series, labelled):
        values = np.unique(series.cast(pl.Float64).to_numpy())
        codes = _stray_numbers(values[np.isfinite(values)], labelled)
        strays = [f"{code} = {labelled[code]}" if code in labelled else code for code in codes]
    if strays:
        remedy = f"say so with {option('missing', {name: []})}"
        raise stray_error(f"Column {name!r}", strays, codes, remedy)


def _is_usual_code(number: Any) -> bool:
    # Seven digits are all that single precision keeps of a code such as 99.9.
    whole = tidy(float(number))
    return bool(_USUAL_CODE.fullmatch(str(whole) if isinstance(whole, int) else f"{whole:.7g}"))


def _may_have_strays(series: pl.Series, labelled: Mapping[float, str]) -> bool:
    """Tells cheaply, mostly from a numeric column's least and greatest values, whether it could
    hold codes for no answer, and so is worth sorting to look for them. `labelled` maps the numbers
    that have labels to those labels."""
    ends: list[Any] = [series.min(), series.max()]
    if None in ends:
        return False
    least, most = map(float, ends)
    if any(_is_usual_code(end) or end in labelled for end in ends) or (
        least < 0 and least % 1 == 0
    ):
        return True
    if most % 1 or not 10 < most < 10_000:
        return False
    # A high code leaves nearly all of the range empty, so one value in its lower half rules it out.
    values = series.head(1000).cast(pl.Float64).to_numpy()
    span = most - least
    return not ((values > least + span / 100) & (values < least + span / 2)).any()


def _stray_numbers(values: Floats, labelled: Mapping[float, str]) -> list[Any]:
    """Returns the numbers among a column's distinct ascending `values` that look like codes for no
    answer. `labelled` maps the numbers that have labels in the file to those labels."""
    strays = [code for code in labelled if code in values and _NO_ANSWER.match(labelled[code])]
    counts = itertools.product(range(NEGATIVE_CODES + 1), range(STRAY_LEVELS + 1))
    for low, high in sorted(counts, key=sum, reverse=True):
        if len(values) - low - high >= 2:
            below, rest, above = np.split(values, [low, len(values) - high])
            if _are_codes(below, rest, labelled) and _are_codes(above, rest, labelled):
                strays += [*below.tolist(), *above.tolist()]
                break
    return [tidy(float(f"{code:.7g}") if code % 1 else code) for code in sorted(set(strays))]


def _are_codes(ends: Floats, rest: Floats, labelled: Mapping[float, str]) -> bool:
    """Tells whether `ends`, the distinct values at one end of a column, lie far enough from the
    `rest` of its values to be codes for no answer. An empty `ends` passes.

    Distance is measured in ranges of the rest, and in its median steps. A negative value needs the
    least distance when the rest are never negative. A high value needs the most, because real
    quantities often have a long upper tail.
    """
    if not len(ends):
        return True
    familiar = np.array([_is_usual_code(end) or end in labelled for end in ends.tolist()])
    if (ends[~familiar] % 1).any() or (len(rest) < 5 and not familiar.all()):
        return False
    spread = rest[-1] - rest[0]
    if ends[0] > rest[-1]:
        gap = ends[0] - rest[-1]
        far = gap > spread if familiar.all() else gap > 100 * spread and ends[-1] < 10_000
        return bool(ends[0] > 0 and far and gap > STRAY_GAP * np.median(np.diff(rest)))
    gap = rest[0] - ends[-1]
    if rest[0] >= 0:
        far = familiar.all() or gap > spread / 4
    else:
        far = gap > spread * (1 if familiar.all() else 10)
    return bool(ends[-1] < 0 and far and gap >= 7 * np.median(np.diff(rest)))
