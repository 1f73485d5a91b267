"""The saved form of each kind of result: its `to_dict()`, with what prediction needs besides.

Reading checks every value, since a file may have been edited.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model, Standard
from unioda.analyses.tree.result import SEARCHES, Tree
from unioda.arrays import Floats
from unioda.classify.chances import Chances
from unioda.classify.intervals import LEVEL_MEASURES, WHOLE_MEASURES
from unioda.classify.objectives import OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.errors import InputError
from unioda.export.tree import read_structure
from unioda.export.values import (
    ascending,
    choice,
    each,
    expect,
    fields,
    flag,
    label,
    optional,
    real,
    share,
    text,
    whole,
)
from unioda.regression.flexible import FlexibleScore
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.plain import numbers, plain
from unioda.regression.result import Regression
from unioda.regression.robust.result import RobustRegression
from unioda.resample.significance import Significance
from unioda.resample.validation import Gain

DIRECTIONS = ("ascending", "descending", "monotone", "any", "given", "categorical")
METHODS = ("folds", "loo", "given", "holdout", "split")
SAMPLING = ("weights", "counts", "clusters", "strata")
SCORERS: dict[str, Any] = {"ordinal": OrdinalRegression, "flexible": FlexibleScore}
"""By estimator, the class whose `from_dict` restores a fit that is no plain `Regression`."""


def write_rule(rule: Rule) -> dict[str, Any]:
    # The keys of a JSON object would lose their types, so a mapping is a list of pairs.
    return rule.to_dict() | {
        "mapping": rule.mapping and list(rule.mapping.items()),
        **{name: getattr(rule, name) for name in ("printed_cutpoints", "margin", "missing")},
        "is_reversed": rule.is_reversed,
        "scale_codes": rule.scale_codes,
    }


def read_rule(saved: Any, scale: Outcome) -> Rule:
    def level(value: Any) -> Any:
        return scale.levels[scale.levels.index(value)]

    cuts, classes = each(real, saved["cutpoints"]), each(level, saved["classes"])
    mapping = optional(lambda pairs: {label(key): level(to) for key, to in pairs}, saved["mapping"])
    printed, ties = each(_number, saved["printed_cutpoints"]), saved["ties"]
    expect(ascending(cuts), "the cuts are out of order")
    segments = 0 if mapping else len(cuts) + 1
    expect(len(set(classes)) == len(classes) == segments, "cuts and classes disagree")
    expect(len(printed) == len(cuts) and len(ties) in (0, len(cuts)), "the cuts are incomplete")
    rule = Rule(
        scale,
        cuts,
        classes,
        mapping or None,
        **fields(saved, partial(each, label), "scale", "missing", "scale_codes"),
        attribute=text(saved["attribute"]),
        margin=real(saved["margin"]),
        ess=optional(real, saved["ess"]),
        dropped=whole(saved["dropped"]),
        ties=each(partial(each, real), ties),
        printed=printed,
        is_reversed=flag(saved.get("is_reversed", False)),
    )
    expect(rule.margin >= 0, "the margin is negative")
    expect(len(rule.scale_codes) in (0, len(mapping or rule.scale)), "labels and codes disagree")
    return rule


def write_analysis(analysis: Analysis) -> dict[str, Any]:
    saved = analysis.to_dict()
    if analysis.significance:
        saved["significance"]["null_ess"] = plain(analysis.significance.null_ess.round(4))
    return saved | {
        "scale": analysis.rule.outcome.to_dict(),
        "rule": write_rule(analysis.rule),
        "chances": analysis.chances.to_dict(),
        "samples": saved["samples"] and list(saved["samples"].items()),
    }


def analysis_fields(saved: Any) -> dict[str, Any]:
    """The arguments of `Analysis`, which its subclasses take too."""
    scale = _scale(saved)

    def samples(pairs: Any) -> dict[Any, Performance]:
        return {label(name): Performance(**_tables(part, scale)) for name, part in pairs}

    sampling, square = saved["sampling"].items(), (len(scale.levels),) * 2
    return {
        **_side(saved, scale),
        **fields(saved, text, "outcome", "attribute"),
        **fields(saved, whole, "n", "dropped"),
        "objective": choice(saved["objective"], OBJECTIVES),
        "gains": optional(partial(numbers, shape=square, complete=True), saved["gains"]),
        "direction": choice(saved["direction"], DIRECTIONS),
        "significance": optional(_significance, saved["significance"]),
        "provenance": Provenance.from_dict(saved["provenance"]),
        "sampling": {choice(option, SAMPLING): optional(text, name) for option, name in sampling},
        "samples": optional(samples, saved["samples"]),
        "notes": each(text, saved["notes"]),
        "saved_chances": optional(
            lambda part: Chances.from_dict(part, len(scale.levels)), saved.get("chances")
        ),
    }


def _write_model(model: Model) -> dict[str, Any]:
    fit = model.regression
    if not hasattr(fit, "from_dict"):
        raise InputError(
            f"A saved model is plain data, which cannot hold a fitted {model.estimator}. Pickle "
            "the model, or save its rule with model.rule.save()."
        )
    saved = write_analysis(model)
    saved["standard"]["rule"] = write_rule(model.standard.rule)
    if isinstance(fit, RobustRegression):
        # Its own form would add the numbers of the rows that it left out.
        saved["regression"] = Regression.to_dict(fit)
    printed = model.printed_estimates if isinstance(fit, Regression) else None
    return saved | {"printed_estimates": printed}


def _read_model(saved: Any) -> Model:
    shared = analysis_fields(saved)
    standard = Standard(**_side(saved["standard"], shared["rule"].outcome))
    expect(type(shared["validation"]) is type(standard.validation), "a validation is missing")
    regression = SCORERS.get(text(saved["estimator"]), Regression).from_dict(saved["regression"])
    printed = optional(partial(each, _number), saved["printed_estimates"])
    expect(not printed or len(printed) == len(regression.estimates), "an estimate is missing")
    _check_agreement(regression, shared["rule"], standard.rule)
    return Model(
        **shared,
        **fields(saved, text, "formula", "estimator"),
        select=optional(text, saved["select"]),
        gain=optional(_gain, saved["gain"]),
        regression=regression,
        standard=standard,
        printed=printed,
    )


def _check_agreement(regression: Any, rule: Rule, standard: Rule) -> None:
    """Each part was valid by itself. They must also describe one model."""
    for one in rule, standard:
        expect(not (one.mapping or one.scale), "a model's rule has categories")
    if isinstance(regression, OrdinalRegression):
        thresholds = regression.thresholds.height
        expect(thresholds == len(rule.levels) - 1, "thresholds and levels disagree")
    if isinstance(regression, FlexibleScore):
        values = regression.parts["values"]
        expect(len(values) == len(rule.levels), "the score and the levels disagree")


def _read_tree(saved: Any) -> Tree:
    shared = analysis_fields(saved)
    structure = read_structure(saved["structure"], len(shared["rule"].levels))
    rule = shared["rule"]
    leaves = {number: rule.levels[leaf.level] for number, leaf in structure.root.leaves.items()}
    expect(rule.mapping == leaves, "the leaves and their levels disagree")
    for name in ("training", "validation"):
        shared[name] = shared[name] and replace(shared[name], leaves=len(structure.root.leaves))
    return Tree(
        **shared,
        search=choice(saved["search"], SEARCHES),
        structure=structure,
        test=optional(lambda test: choice(test, ("root", "search")), saved["test"]),
        depth_limit=whole(saved["depth_limit"]),
        alpha=optional(share, saved["alpha"]),
    )


class Kind(NamedTuple):
    type: type
    write: Callable[[Any], dict[str, Any]]
    read: Callable[[Any], Any]


KINDS = {
    "rule": Kind(
        Rule,
        lambda rule: {"scale": rule.outcome.to_dict(), "rule": write_rule(rule)},
        lambda saved: read_rule(saved["rule"], _scale(saved)),
    ),
    "analysis": Kind(Analysis, write_analysis, lambda saved: Analysis(**analysis_fields(saved))),
    "model": Kind(Model, _write_model, _read_model),
    "tree": Kind(Tree, write_analysis, _read_tree),
}


def _number(value: Any) -> Any:
    """A number that was saved as the text that is printed."""
    real(float(text(value)))
    return value


def _scale(saved: Any) -> Outcome:
    scale = Outcome.from_dict(saved["scale"])
    expect(ascending(scale.values), "the levels' values are out of order")
    return scale


def _side(saved: Any, scale: Outcome) -> dict[str, Any]:
    """The fields that the optimised and the standard rule both have."""
    return {
        "rule": read_rule(saved["rule"], scale),
        "training": Performance(**_tables(saved["training"], scale)),
        "validation": optional(lambda part: _validation(part, scale), saved["validation"]),
    }


def _tables(saved: Any, scale: Outcome) -> dict[str, Any]:
    size = len(scale.levels)

    def table(rows: Any) -> Floats:
        cells = numbers(rows, (size, size), complete=True)
        with np.errstate(over="ignore"):
            expect(cells.min() >= 0 and 0 < cells.sum() < np.inf, "a table has impossible counts")
        return cells

    def limits(rows: Any) -> Floats:
        count = len(WHOLE_MEASURES) + size * len(LEVEL_MEASURES)
        return numbers([[row["lower"], row["upper"]] for row in rows], (count, 2))

    return {
        "levels": scale.levels,
        "values": tuple(scale.values.tolist()) if scale.ordered else (),
        "confusion": table(saved["confusion"]),
        "cases": optional(table, saved["cases"]),
        "dropped": whole(saved["dropped"]),
        "saved_limits": optional(limits, saved["intervals"]),
    }


def _validation(saved: Any, scale: Outcome) -> Validation:
    return Validation(
        **_tables(saved, scale),
        **fields(saved, whole, "folds", "repeats", "unseen"),
        method=choice(saved["method"], METHODS),
        clustered=flag(saved["clustered"]),
        corrected=flag(saved.get("corrected", False)),
        fisher_p=optional(share, saved["fisher_p"]),
    )


def _significance(saved: Any) -> Significance:
    lower, upper = each(share, saved["p_interval"])
    return Significance(
        **fields(saved, whole, "permutations", "exceedances", "seed", "weighings"),
        **fields(saved, flag, "exact", "stopped_early", "stratified"),
        **fields(saved, partial(optional, whole), "subsample", "tested", "clusters"),
        p_value=share(saved["p_value"]),
        p_interval=(lower, upper),
        chance_ess=optional(real, saved["chance_ess"]),
        attainable=optional(share, saved["attainable"]),
        null_ess=numbers(saved["null_ess"], (-1,)),
    )


def _gain(saved: Any) -> Gain:
    return Gain(
        **fields(saved, real, "estimate", "lower", "upper"),
        trusted=flag(saved["trusted"]),
        measure=choice(saved["measure"], OBJECTIVES),
    )
