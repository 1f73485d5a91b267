"""How often each permutation test rejects noise, and how often it finds an effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import unioda
from clustered import CLUSTERED, Clustered, Population
from surveys import SURVEYS, Survey

ALPHA, EFFECT = 0.05, 0.22
TEST = {"permutations": 199, "validate": None, "threads": 1}
HARD = SURVEYS["weights by both"]


def _oda(data: pl.DataFrame, attribute: str = "x", **options: Any) -> Any:
    return unioda.oda(attribute, "y", data=data, **TEST | options).significance


def _fit(data: pl.DataFrame, formula: str = "y ~ x + z", **options: Any) -> Any:
    return unioda.fit(formula, data, **TEST | options).significance


def both_calls(survey: Survey, seed: int) -> dict[str, bool | float]:
    """`oda` in any order and `fit`, on noise and on an effect."""
    found: dict[str, bool | float] = {}
    for label, effect in ("rejects", 0.0), ("finds", EFFECT):
        data, options = survey.draw(seed, effect), survey.options | {"seed": seed}
        found[f"oda {label}"] = _oda(data, **options).p_value <= ALPHA
        found[f"fit {label}"] = _fit(data, **options).p_value <= ALPHA
        if survey.clusters:
            found[f"Wald {label}"] = (
                unioda.ols("y ~ x + z", data, **survey.options).p_value or 1
            ) <= ALPHA
    return found


def clustered(sample: Clustered | Population, seed: int, **options: Any) -> dict[str, bool | float]:
    """`oda` and `fit` on clusters, with and without an effect."""
    found: dict[str, bool | float] = {}
    for label, has_effect in ("rejects", False), ("finds", True):
        data = sample.draw(seed, has_effect)
        for name, call in ("oda", _oda), ("fit", _fit):
            test = call(data, seed=seed, **sample.options, **options)
            found[f"{name} {label}"] = test.p_value <= ALPHA
    return found


def clustered_score(sample: Clustered, estimator: str, seed: int) -> dict[str, bool]:
    """`fit` with a slow estimator on clusters, which therefore gets only 39 permutations."""
    options = sample.options | {"estimator": estimator, "permutations": 39, "seed": seed}
    return {
        label: _fit(sample.draw(seed, has_effect), **options).p_value <= ALPHA
        for label, has_effect in (("rejects", False), ("finds", True))
    }


def row_order(sample: Clustered, seed: int) -> dict[str, bool | float | None]:
    """How far `oda`'s p moves, in points, when each cluster's rows are shuffled, and when only the
    seed changes. Only a p near the usual thresholds counts."""
    data, options = sample.draw(seed, True), sample.options | {"permutations": 4999}
    first = _oda(data, seed=seed, **options).p_value
    if not 0.01 < first < 0.1:
        return dict.fromkeys(["by order", "by seed", "order decides", "seed decides"])
    shuffled = data.sample(fraction=1, shuffle=True, seed=seed).sort(
        "clusters", maintain_order=True
    )
    by_order, by_seed = (_oda(rows, seed=seed + 1, **options).p_value for rows in (shuffled, data))
    return {
        "by order": 100 * abs(by_order - first),
        "by seed": 100 * abs(by_seed - first),
        "order decides": (by_order <= ALPHA) != (first <= ALPHA),
        "seed decides": (by_seed <= ALPHA) != (first <= ALPHA),
    }


def one_call(
    survey: Survey, call: Callable[..., Any], **options: Any
) -> Callable[[int], dict[str, bool]]:
    def trial(seed: int) -> dict[str, bool]:
        found = {}
        for label, effect in ("rejects", 0.0), ("finds", EFFECT):
            random, data = np.random.default_rng(seed), survey.draw(seed, effect)
            data = data.with_columns(
                rare=(data["x"] * 1.5).round().clip(-3, 3).cast(pl.Int8),
                half=np.arange(len(data)) % 2,
                **{f"n{at}": random.normal(size=len(data)) for at in range(8)},
            )
            found[label] = call(data, seed=seed, **survey.options | options).p_value <= ALPHA
        return found

    return trial


def one_class_heavier(seed: int) -> dict[str, bool]:
    data = SURVEYS["two levels"].draw(seed, 0.4)
    weights = np.random.default_rng(seed).lognormal(0, 0.5, len(data))
    plain, heavier = (
        _oda(data, weights=own, seed=seed) for own in (weights, weights * 20.0 ** data["y"])
    )
    return {"same p": plain.p_value == heavier.p_value}


def confounded_by_strata(seed: int) -> dict[str, bool]:
    """Strata shift both the predictor and the outcome, which are unrelated within them."""
    random, strata = np.random.default_rng(seed), np.arange(240) % 6
    x, latent = random.normal(size=(2, 240)) + 0.4 * strata
    data = pl.DataFrame(
        {"x": x, "z": random.normal(size=240), "y": np.digitize(latent, [0.5, 1.5])}
    )
    tests = {
        "oda rejects": _oda(data, strata=strata, seed=seed),
        "fit rejects": _fit(data, strata=strata, seed=seed),
    }
    return {name: test.p_value <= ALPHA for name, test in tests.items()} | {
        "ignoring strata": _fit(data, seed=seed).p_value <= ALPHA
    }


def family_wise(survey: Survey, seed: int) -> dict[str, bool]:
    """Twelve attributes: `x`, and noise that is correlated, tied, sparse or often missing."""
    found, random = {}, np.random.default_rng(seed)
    for label, effect in ("rejects", 0.0), ("finds", 1.5 * EFFECT):
        data = survey.draw(seed, effect)
        rows, z, y = len(data), data["z"].to_numpy(), data["y"].to_numpy()
        others = {f"near{at}": (z + 0.5 * random.normal(size=rows)).round(at) for at in range(4)}
        others |= {f"flag{at}": 1.0 * (random.random(rows) < 0.02) for at in range(3)}
        others |= {
            f"gaps{at}": np.where(
                random.random(rows) < 0.1 * (1 + y), np.nan, z + at * random.normal(size=rows)
            )
            for at in range(3)
        }
        result = unioda.screen(
            data.with_columns(**others),
            "y",
            ["x", "z", *others],
            direction="ascending",
            degenerate=True,
            seed=seed,
            **survey.options | TEST,
        )
        passes = result["p_adjusted"].fill_null(1) <= ALPHA
        found[label] = passes[0] if effect else passes.any()
    return found


def not_refitted(seed: int) -> dict[str, bool]:
    data = SURVEYS["plain"].draw(seed)
    scores = unioda.ols("y ~ x + z", data).scores(data)
    return {
        "rejects": _oda(data.with_columns(x=scores), direction="ascending", seed=seed).p_value
        <= ALPHA
    }


PLAIN = SURVEYS["plain"]
CANDIDATES = "y ~ x + z + " + " + ".join(f"n{at}" for at in range(8))
LTS = {"estimator": "lts", "estimator_options": {"starts": 10, "exact": False}, "degenerate": True}

TRIALS = {
    **{name: partial(both_calls, survey) for name, survey in SURVEYS.items()},
    **{f"clustered: {name}": partial(clustered, sample) for name, sample in CLUSTERED.items()},
    **{
        f"clustered: 12 of lognormal size, {objective}": partial(
            clustered, CLUSTERED["12 of lognormal size"], objective=objective
        )
        for objective in ("accuracy", "kappa")
    },
    **{
        f"{estimator} on clusters: {name}": partial(clustered_score, CLUSTERED[name], estimator)
        for estimator in ("ordinal", "flexible")
        for name in ("12 of lognormal size", "20, rare levels")
    },
    **{
        f"row order: {name}": partial(row_order, CLUSTERED[name])
        for name in ("6 of lognormal size", "12 of 1 to 30", "40 of lognormal size")
    },
    "one class's weights times 20": one_class_heavier,
    "strata that confound": confounded_by_strata,
    "option: ascending, weights by both": one_call(HARD, _oda, direction="ascending"),
    "option: monotone": one_call(PLAIN, _oda, direction="monotone"),
    "option: rare categories, weights by both": one_call(
        HARD, _oda, attribute="rare", categorical=True
    ),
    "option: several samples": one_call(Survey(160, (0.5, 0.5)), _oda, samples="half"),
    "option: return": one_call(SURVEYS["weights by nothing"], _oda, objective="return"),
    "option: accuracy, weights by both": one_call(HARD, _oda, objective="accuracy"),
    "option: stop_after": one_call(PLAIN, _oda, stop_after=10, permutations=999),
    "option: auto, which may stop early": one_call(PLAIN, _fit, permutations="auto"),
    "option: kappa, weights by both": one_call(HARD, _fit, objective="kappa"),
    "option: stepwise of 10": one_call(PLAIN, _fit, formula=CANDIDATES, select="stepwise"),
    "option: stepwise of 10, 12 unequal clusters": one_call(
        SURVEYS["12 unequal clusters"], _fit, formula=CANDIDATES, select="stepwise", permutations=39
    ),
    "option: best subsets of 10": one_call(PLAIN, _fit, formula=CANDIDATES, select="best_subsets"),
    "option: Huber, heavy tails": one_call(
        SURVEYS["heavy tails"], _fit, estimator="huber", degenerate=True
    ),
    "option: trimmed squares": one_call(Survey(80), _fit, permutations=59, **LTS),
    **{
        f"screen: {name}": partial(family_wise, SURVEYS[name])
        for name in (
            "plain",
            "rare levels",
            "weights by outcome",
            "weights by both",
            "12 unequal clusters",
            "200 unequal clusters",
        )
    },
    "for contrast: fitted scores tested as fixed": not_refitted,
}
