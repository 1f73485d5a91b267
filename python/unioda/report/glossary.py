"""The header and the number format with which each common column of results is printed, looked up
by the column's name.

A table lists the columns that it shows, so that one quantity looks the same in every table.
"""

from unioda.classify.objectives import OBJECTIVES
from unioda.report.cells import Shown, count, fixed, label, number, p_value, percent, points

MEASURES: Shown = {
    "ess": ("ESS", points),
    "chance_ess": ("ESS by chance", points),
    "weightless_ess": ("ESS without weights", points),
    "esp": ("ESP", points),
    "d": ("D", fixed(2)),
    "ends": ("Correct at the ends", percent),
    "accuracy": ("Correct overall", percent),
    "mae": ("Mean absolute error", fixed(3)),
    "kappa": ("Quadratic kappa", fixed(3)),
    "f1": ("F1", fixed(3)),
}
"""The measures of a rule's accuracy, in the order in which tables list them."""
for _objective in OBJECTIVES.values():
    MEASURES.setdefault(_objective.column, (_objective.label.capitalize(), number))

# These columns have their names as their headers, with a capital letter.
_LABELS = ("term", "terms", "column", "source", "sample", "formula", "estimator")
_CATEGORIES = ("kind", "action", "status")
_NUMBERS = ("estimate", "observed", "fitted", "size", "step", "missing", "model", "f")

GLOSSARY: Shown = {
    **MEASURES,
    **{name: (name.title(), label) for name in _LABELS + _CATEGORIES},
    **{name: (name.title(), number) for name in _NUMBERS},
    "row": ("Row", str),
    "id": ("ID", label),
    "n": ("n", number),
    # Coefficients and their tests.
    "std_error": ("SE", number),
    "std_estimate": ("Beta", fixed(3)),
    "lower": ("2.5%", number),
    "upper": ("97.5%", number),
    "t": ("t", fixed(2)),
    "df": ("df", number),
    "p_value": ("p", p_value),
    # The fit of a regression.
    "sum_of_squares": ("Sum of squares", number),
    "mean_square": ("Mean square", number),
    "r2": ("R²", fixed(3)),
    "r2_change": ("R² change", fixed(3)),
    "adjusted_r2": ("Adj. R²", fixed(3)),
    "r2_press": ("R² PRESS", fixed(3)),
    "press": ("PRESS", number),
    "see": ("SEE", number),
    "see_percent": ("SEE%", fixed(1)),
    "cp": ("Cp", fixed(1)),
    "aic": ("AIC", fixed(1)),
    "bic": ("BIC", fixed(1)),
    # Diagnostics.
    "studentised": ("Studentised", fixed(2)),
    "leverage": ("Leverage", fixed(3)),
    "cooks_distance": ("Cook's D", fixed(3)),
    "mahalanobis": ("Mahalanobis D²", fixed(1)),
    "distance": ("Distance", fixed(2)),
    "residual": ("Residual", fixed(2)),
    "vif": ("VIF", fixed(2)),
    "gvif": ("GVIF of its term", fixed(2)),
    "statistic": ("Test", number),
    "shift": ("By", fixed(3)),
    # Trees.
    "leaves": ("Leaves", count),
    "min_size": ("Least size", count),
    "smallest_leaf": ("Smallest leaf", count),
    "tuning_ess": ("Tuning ESS", points),
    "chosen": ("Chosen", lambda is_chosen: "yes" if is_chosen else ""),
}


def entries(*names: str, **headers: str) -> Shown:
    """Returns the header and number format of each named column, from `GLOSSARY`. A keyword
    argument replaces the header of the column with that name."""
    return {name: (headers.get(name, GLOSSARY[name][0]), GLOSSARY[name][1]) for name in names}
