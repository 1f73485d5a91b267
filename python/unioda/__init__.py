"""Exact optimal cutpoints for turning scores into ordered categories."""

from importlib import import_module

from unioda._core import __version__
from unioda.analyses.analysis import Analysis
from unioda.analyses.balance import Balance, balance
from unioda.analyses.bands.call import bands
from unioda.analyses.bands.figures import BandFigures
from unioda.analyses.bands.result import Bands
from unioda.analyses.batch.many import fit_many
from unioda.analyses.batch.screening import screen
from unioda.analyses.calls import cutpoints, evaluate, oda
from unioda.analyses.comparing import ModelComparison
from unioda.analyses.evaluation import Evaluation, GroupEvaluation
from unioda.analyses.fitting import fit
from unioda.analyses.model import Model
from unioda.analyses.tree.call import tree
from unioda.analyses.tree.result import Tree
from unioda.classify.performance import Performance
from unioda.classify.power import power, sample_size, sidak
from unioda.classify.roc import Roc
from unioda.classify.rule import Rule
from unioda.data.files import read
from unioda.errors import InputError
from unioda.export.saving import load
from unioda.regression.comparison import Comparison, compare, hierarchical
from unioda.regression.diagnostics import Diagnostics
from unioda.regression.from_summary import regression_from_summary
from unioda.regression.least_squares import ols
from unioda.regression.power import regression_power, regression_sample_size
from unioda.regression.result import Regression
from unioda.regression.robust.fitting import robust
from unioda.regression.robust.outliers import (
    LeveragePoints,
    RobustCheck,
    leverage_points,
    robust_check,
)
from unioda.regression.robust.result import RobustRegression
from unioda.regression.selection.building import ModelBuilding, build_model
from unioda.regression.selection.searches import Stepwise, best_subsets, stepwise
from unioda.regression.stability import Stability
from unioda.report import plot_subsets

__all__ = [
    "Analysis",
    "Balance",
    "BandFigures",
    "Bands",
    "Comparison",
    "Diagnostics",
    "Evaluation",
    "GroupEvaluation",
    "InputError",
    "LeveragePoints",
    "Model",
    "ModelBuilding",
    "ModelComparison",
    "Performance",
    "Regression",
    "RobustCheck",
    "RobustRegression",
    "Roc",
    "Rule",
    "Stability",
    "Stepwise",
    "Tree",
    "__version__",
    "balance",
    "bands",
    "best_subsets",
    "build_model",
    "compare",
    "cutpoints",
    "evaluate",
    "fit",
    "fit_many",
    "hierarchical",
    "leverage_points",
    "load",
    "oda",
    "ols",
    "plot_subsets",
    "power",
    "read",
    "regression_from_summary",
    "regression_power",
    "regression_sample_size",
    "robust",
    "robust_check",
    "sample_size",
    "screen",
    "sidak",
    "stepwise",
    "tree",
]


def __getattr__(name: str) -> object:
    """Loads `unioda.sklearn` on first use, since scikit-learn is optional and slow to import."""
    if name != "sklearn":
        raise AttributeError(f"module 'unioda' has no attribute {name!r}")
    return import_module("unioda.sklearn")
