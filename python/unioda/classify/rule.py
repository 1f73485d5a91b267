"""A rule that turns scores or categories into levels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self, overload

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.checks import check_choice
from unioda.classify.predictor import Predictor, check_unseen
from unioda.classify.requirements import Requirement
from unioda.data.columns import Label, as_floats, check_finite
from unioda.data.frames import as_column
from unioda.data.levels import Outcome
from unioda.data.matching import match, positions
from unioda.data.missing import apply_missing
from unioda.errors import InputError, label, listed, nearest, option
from unioda.interface import public
from unioda.regression.plain import plain_fields
from unioda.symbolic import Symbol, category, cut, lookup, number

UNSEEN = -2
"""The code that replaces a position for a category that the rule has not seen. A missing value has
the code -1."""
REVERSED = (
    "The scores run the other way: they fall as the levels rise, so the scale looks reversed. "
    "Check the order of the levels, or negate the scores, or try the other direction."
)
WORSE_THAN_CHANCE = (
    "ESS is below zero, so the scale looks reversed. "
    "Check the order of the levels, or try the other direction."
)


@dataclass(frozen=True, repr=False)
class Rule(Predictor):
    """A classification rule. It either cuts a score into segments (ranges) that each predict a
    level of the outcome, or assigns a level to each category.

    A score equal to a cut goes to the lower segment.

    Attributes
    ----------
    attribute : str
        The name of the column that `to_sql` and `to_polars` read. See `for_column`.
    levels : tuple
        All levels of the outcome, whether or not the rule predicts them.
    cutpoints : tuple of float
        The cuts, from the lowest. `printed_cutpoints` has them as short text.
    ties : tuple of tuple of float
        For each cut, other places for it that do equally well.
    classes : tuple
        The level that each segment predicts, lowest segment first.
    mapping : dict or None
        For a categorical attribute, the level that each category predicts.
    scale : tuple
        The categories of an ordered text attribute, which count as 1, 2, 3 and so on.
    missing : tuple
        The attribute's codes for no answer.
    ess : float or None
        The effect strength for sensitivity on the training rows: the mean sensitivity of the
        levels, scaled so that guessing scores 0 and perfection 100.
    objective, value
        The name of the objective, and its value on the training rows. A rule saved before 0.3.0
        has neither.
    is_smooth : bool
        Whether the cuts were chosen with `smooth=True`.
    dropped : int
        Training cases left out for a missing value.
    is_reversed : bool
        Whether the training scores clearly run against the direction that was asked for.
    requirements : tuple
        What `at_least` and `at_most` asked for. Each has its `bound`, `measure`, `level`,
        `percent` and `confidence`, and the value that the rule has in `training`.
    notes : tuple of str
        Sentences on tied cuts, levels that are never predicted, and a reversed scale.
    decimals : int
        The most decimals that a cut is printed with.

    Examples
    --------
    >>> rule = unioda.cutpoints([1, 2, 3, 4], ["no", "no", "yes", "yes"], levels=["no", "yes"])
    >>> rule.cutpoints, rule.classes
    ((2.5,), ('no', 'yes'))
    """

    outcome: Outcome = field(compare=False)
    """The outcome's levels and their data type. The training rows are not kept."""
    cutpoints: tuple[float, ...] = ()
    classes: tuple[Any, ...] = ()
    mapping: dict[Any, Any] | None = None
    gaps: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    """The training scores just below and above each cut."""
    margin: float = 0.0
    """The tolerance for rounding error: a fitted score above a cut by no more than this counts as
    equal to the cut."""
    scale: tuple[Label, ...] = ()
    missing: tuple[Label, ...] = ()
    ess: float | None = field(default=None, compare=False)
    dropped: int = field(default=0, compare=False)
    ties: tuple[tuple[float, ...], ...] = field(default=(), compare=False)
    attribute: str = field(default="scores", compare=False)
    scale_codes: tuple[Label, ...] = ()
    """The numeric code behind each category of `scale` or `mapping`, if those categories are a data
    file's value labels. Otherwise the tuple is empty."""
    _printed_cutpoints: tuple[str, ...] = field(default=(), compare=False)
    """The `printed_cutpoints` of a loaded rule, which lacks the training scores behind them."""
    is_reversed: bool = field(default=False, compare=False)
    objective: str | None = field(default=None, compare=False)
    value: float | None = field(default=None, compare=False)
    is_smooth: bool = field(default=False, compare=False)
    requirements: tuple[Requirement, ...] = field(default=(), compare=False)
    is_whole: bool = field(default=False, compare=False)
    """Whether the attribute's values are whole numbers, whose ranges are printed as "9–19"."""
    starts_at_zero: bool = field(default=False, compare=False)
    """Whether the lowest segment held only zeros, and so is printed as "0"."""

    @property
    def levels(self) -> tuple[Label, ...]:
        return self.outcome.levels

    @property
    def _outcome(self) -> Outcome:
        return self.outcome

    @property
    def printed_cutpoints(self) -> tuple[str, ...]:
        """The cutpoints as text, rounded only so far that they still classify every training row as
        the exact cutpoints do."""
        gaps = self.gaps or [(place, place) for place in self.cutpoints]
        return self._printed_cutpoints or _in_equal_decimals(self.cutpoints, gaps)

    @property
    def decimals(self) -> int:
        """The most decimals that a cut is printed with."""
        cuts = [text for text in self.printed_cutpoints if "e" not in text]
        return max((len(text.partition(".")[2]) for text in cuts), default=0)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = _tied_cuts(self)
        predicted = set(self.classes if self.mapping is None else self.mapping.values())
        if absent := [level for level in self.levels if level not in predicted]:
            notes.append(f"The rule never predicts {listed(absent, joiner='or')}.")
        if self.is_reversed:
            notes.append(REVERSED)
        elif self.ess is not None and self.ess < 0:
            notes.append(WORSE_THAN_CHANCE)
        return tuple(notes)

    @public
    def for_column(self, name: str) -> Self:
        """Returns a copy of the rule whose SQL and polars exports read the scores from the column
        `name`.

        Parameters
        ----------
        name : str
            The column that `to_sql` and `to_polars` are to read.

        Returns
        -------
        Rule

        Examples
        --------
        >>> rule = unioda.cutpoints([1, 2, 3, 4], [0, 0, 1, 1])
        >>> '"risk"' in rule.for_column("risk").to_sql("duckdb")
        True
        """
        if not isinstance(name, str):
            raise InputError(f"A column's name is text, not {name!r}.")
        return replace(self, attribute=name)

    @overload
    def predict(self, scores: float | str | None, *, unseen: str = "error") -> Label | None: ...
    @overload
    def predict(self, scores: Iterable[Any], *, unseen: str = "error") -> pl.Series: ...
    @public
    def predict(self, scores: Any, *, unseen: str = "error") -> Any:
        """Predicts the outcome level of each score or category. A missing value gets null.

        Parameters
        ----------
        scores : array or scalar
            Values of the attribute.
        unseen : str
            What happens to a category that the rule has not seen, or to an infinite score: "error"
            raises an error, and "null" gives a missing answer.

        Returns
        -------
        polars.Series or scalar
            Levels in the outcome's own labels. One value gives one plain level, or None.

        Examples
        --------
        >>> rule = unioda.cutpoints([1, 2, 3, 4], [0, 0, 1, 1])
        >>> rule.predict([0.5, None, 7]).to_list(), rule.predict(7)
        ([0, None, 1], 1)
        """
        lenient = check_unseen(unseen)
        if isinstance(scores, str) or not isinstance(scores, Iterable):
            return self.predict([scores], unseen=unseen).item()
        if (
            _has_one_value(scores)
            and (one := self._predict_one({self.attribute: next(iter(scores))})) is not None
        ):
            return one
        name = getattr(scores, "name", None)
        series = as_column(scores, name if name and isinstance(name, str) else self.attribute)
        series = apply_missing(series, self.missing)
        if lenient and series.dtype.is_float():
            series = series.set(series.is_infinite().fill_null(False), None)
        codes = self.codes(series)
        if not lenient and (codes == UNSEEN).any():
            value = series[int((codes == UNSEEN).argmax())]
            known = self.mapping or self.scale
            raise InputError(
                f"{series.name!r} has the category {value!r}, which the rule has not seen. "
                f"Pass {option('unseen', 'null')} for a missing answer. {nearest(value, known)}"
            )
        return self.outcome.decode(codes)

    def codes(self, series: pl.Series) -> Ints:
        """Predicts the level of each value in `series`, as a position in `levels`. A missing value
        gets -1, and a category that the rule does not know gets `UNSEEN`."""
        if self.mapping is not None or self.scale:
            known, classes = self._categories()
            numbers = category_numbers(series, known, self.scale_codes)
            return np.where(numbers < 0, numbers, np.array(classes)[np.maximum(numbers, 0)])
        scores = as_scores(series)
        return np.where(np.isnan(scores), np.int64(-1), self.classify(scores))

    def symbolic(self, score: Symbol | None = None) -> Symbol:
        """Returns the rule as an expression for export, whose value is the position in `levels` of
        each row's prediction. It reads the attribute's column, or else the given `score`
        expression."""
        if self.mapping is not None or self.scale:
            known, classes = self._categories()
            return lookup(category(self.attribute, known, self.scale_codes), classes)
        score = number(self.attribute, self.missing) if score is None else score
        tops = [place + self.margin for place in self.cutpoints]
        return cut(score, tops, positions(self.classes, self.levels))

    def _categories(self) -> tuple[Sequence[Label], Sequence[Any]]:
        """Returns the categories that the rule knows and, for each, the position in `levels` of the
        level that it predicts."""
        if self.mapping is not None:
            return list(self.mapping), positions(list(self.mapping.values()), self.levels)
        return self.scale, self.classify(np.arange(1.0, len(self.scale) + 1)).tolist()

    def classify(self, scores: Floats) -> Codes:
        """Predicts the level of each numeric score, as a position in `levels`. No score may be
        missing."""
        segments = _core.segment_numbers(np.ascontiguousarray(scores), self.cutpoints, self.margin)
        if self.classes == self.levels:
            return segments
        return np.array(positions(self.classes, self.levels), np.uint16)[segments]

    def to_dict(self) -> dict[str, Any]:
        names = ("attribute", "levels", "cutpoints", "ties", "classes", "mapping", "scale")
        training = ("ess", "objective", "value", "is_smooth", "dropped")
        required = {"requirements": [one._asdict() for one in self.requirements]}
        return plain_fields(self, *names, *training) | (required if self.requirements else {})


def _tied_cuts(rule: Rule) -> list[str]:
    """Returns a list with a note that names, for the first few cutpoints that have ties, the most
    distant cutpoint that does equally well. The list is empty if there are no ties."""
    if not any(rule.ties):
        return []
    moves = []
    for cutpoint, text, ties in zip(
        rule.cutpoints, rule.printed_cutpoints, rule.ties, strict=False
    ):
        if not ties:
            continue
        other = max(ties, key=lambda tie: abs(tie - cutpoint))
        if rule.scale:
            present, moved = (label(rule.scale[int(place) - 1]) for place in (cutpoint, other))
            moves.append(f"the one after {present} could come after {moved}")
        else:
            rounded = f"{other:.{rule.decimals}f}"
            is_apart = "e" not in text and abs(float(rounded) - other) < abs(other - cutpoint) / 4
            moves.append(f"{text} could be {rounded if is_apart else f'{other:.12g}'}")
    return [f"Other cuts do equally well: {listed(moves, 3)}."]


def standard_rule(outcome: Outcome, margin: float) -> Rule:
    """Returns the rule that rounds a score to the nearest outcome level, which is the baseline for
    optimal cuts. A score halfway between two levels goes to the lower."""
    halfway = tuple(low / 2 + high / 2 for low, high in pairwise(outcome.values.tolist()))
    return Rule(outcome.take(slice(0)), halfway, outcome.levels, margin=margin)


def given_rule(outcome: Outcome, cutpoints: Any, direction: str, attribute: str) -> Rule:
    """Checks cutpoints that the user supplied, and returns the `Rule` that applies them in the
    given `direction`."""
    try:
        cuts = np.array(cutpoints, np.float64, ndmin=1)
    except (TypeError, ValueError):
        cuts = np.empty(0)
    wanted = len(outcome.levels) - 1
    if cuts.shape != (wanted,) or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise InputError(
            f"cutpoints must be {wanted} rising numbers, one fewer than the levels of "
            f"{outcome.name!r}: {outcome.levels}."
        )
    step = (
        1
        if check_choice("direction", direction, ("ascending", "descending")) == "ascending"
        else -1
    )
    return Rule(
        outcome.take(slice(0)), tuple(cuts.tolist()), outcome.levels[::step], attribute=attribute
    )


def as_scores(series: pl.Series, rows: Ints | None = None) -> Floats:
    """Converts a column to doubles, with NaN for a missing value. It refuses infinities, and
    integers too large to convert exactly. `rows` has each value's row position in the user's data,
    for messages."""
    if series.dtype.is_integer():
        ends: list[Any] = [series.min() or 0, series.max() or 0]
        if max(map(abs, ends)) > 2**53:
            raise InputError(
                f"{series.name!r} has whole numbers beyond 2^53, which cannot be cut exactly. "
                "Subtract a constant from them, or use their ranks."
            )
    scores = as_floats(series)
    check_finite(scores, series.name, rows)
    return scores


def are_whole(values: Any) -> bool:
    """Tells whether the numbers that are not NaN are all whole. This decides only how ranges are
    worded, so of many numbers it looks at a few thousand."""
    some = np.asarray(values)[:: 1 + len(values) // 4096]
    return not (some % 1 > 0).any() and not (abs(some) > 1e15).any()


def category_numbers(series: pl.Series, known: Any, codes: Sequence[Label] = ()) -> Ints:
    """Returns the position of each value of `series` among the `known` categories. A missing value
    gets -1, and an unknown category gets `UNSEEN`."""
    _, index, matches = match(series, known, codes)
    places = [UNSEEN if place is None else place for place in matches]
    numbers: Ints = np.array([*places, -1], np.int64)[index]
    return numbers


def _has_one_value(values: Any) -> bool:
    if type(values) in (list, tuple):
        return len(values) == 1
    return type(values) in (np.ndarray, pl.Series) and values.shape == (1,)


def _in_equal_decimals(
    cuts: Sequence[float], gaps: Sequence[tuple[float, float]]
) -> tuple[str, ...]:
    """Writes cutpoints as text, all with the same number of decimals where that is possible.

    Each text is exact, or else lies between the training scores on either side of its cut, which
    are in `gaps`. If any cut is rounded, the largest keeps at least four significant digits.
    """
    largest = max(map(abs, cuts), default=0) or 1.0
    least = max(0, 3 - math.floor(math.log10(largest)))
    for decimals in range(least + 8 if 1e-4 <= largest < 1e15 else 0):
        texts = tuple(f"{place:z.{decimals}f}" for place in cuts)
        if all(
            float(text) == place or (decimals >= least and low < float(text) < high)
            for text, place, (low, high) in zip(texts, cuts, gaps, strict=True)
        ):
            return texts
    return tuple(map(shortest, cuts, gaps))


def shortest(place: float, gap: tuple[float, float]) -> str:
    """Writes the cutpoint `place` with the fewest significant digits, from four up, that keep it
    between the two training scores in `gap`."""
    for digits in range(4, 17):
        text = f"{place:.{digits}g}"
        if gap[0] < float(text) < gap[1] or float(text) == place:
            return text
    return repr(place)
