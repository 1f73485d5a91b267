"""How often the closing sentence claims too much, and how often it claims what is there.

Each claim is read from the printed text, and held against what the fitted rule achieves on many
new cases. On noise every claim is false. With a signal, the rate of claims is the power.
"""

import re
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

import unioda
from unioda.classify.objectives import OBJECTIVES
from unioda.classify.performance import STRENGTHS

NEW_CASES = 6000
LABELS = [name for _, name in STRENGTHS]


@dataclass
class Survey:
    """An outcome that is cut from a latent scale, of which `x` shares `signal`."""

    rows: int
    signal: float
    cuts: tuple[float, ...] = (0.0,)
    weighted: bool = False
    clusters: int = 0
    held_out: int = 0
    options: dict[str, Any] = field(default_factory=dict)

    def draw(self, random: np.random.Generator, rows: int, clusters: int = 0) -> pl.DataFrame:
        latent, x, z = random.normal(size=(3, rows))
        cluster = np.arange(rows)
        if self.clusters:
            sizes = np.exp(random.normal(size=clusters or rows) / 2)
            cluster = random.choice(len(sizes), rows, p=sizes / sizes.sum())
            shared = random.normal(size=(3, len(sizes)))[:, cluster]
            latent, x, z = 0.8 * np.array([latent, x, z]) + 0.6 * shared
        level = np.searchsorted(self.cuts, latent)
        return pl.DataFrame({"y": level, "x": x + self.signal * latent, "z": z, "c": cluster})

    def sample(self, seed: int) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, Any]]:
        """The training rows, new cases, and the options of the analysis."""
        random = np.random.default_rng(seed)
        options = {"permutations": 199, "seed": seed, "threads": 1} | self.options
        data = self.draw(random, self.rows * (3 if self.weighted else 1), self.clusters)
        if self.weighted:
            chance = np.where(data["y"] > 0, 0.2, 0.6) * np.where(data["x"] > 0, 1.4, 0.6)
            data = data.with_columns(w=1 / chance).filter(random.random(len(data)) < chance)
            options["weights"] = "w"
        if self.clusters:
            options["clusters"] = "c"
        if self.held_out:
            options["validate"] = self.draw(random, self.held_out)
        return data, self.draw(random, NEW_CASES), options


def closing(result: unioda.Analysis) -> str:
    return " ".join(str(result).rpartition("\n\n")[2].split())


class Effect(Survey):
    def __call__(self, seed: int) -> dict[str, bool]:
        data, new, options = self.sample(seed)
        result = unioda.oda("x", "y", data=data, **options)
        sentence = closing(result)
        named = re.search(r"the effect is ([a-z ]+):", sentence)
        claimed = {"claims an effect": bool(named) or "better than chance" in sentence}
        if not self.signal:
            return claimed | {"claims harm": "worse than" in sentence}
        truth = unioda.evaluate(new["y"], result.predict(new))
        places = [LABELS.index(label) for label in named[1].split(" to ")] if named else [0, 4]
        is_spanned = places[0] <= LABELS.index(truth.strength) <= places[-1]
        return claimed | {"names a wrong strength": bool(named) and not is_spanned}


class Gain(Survey):
    def __call__(self, seed: int) -> dict[str, bool | float]:
        data, new, options = self.sample(seed)
        model = unioda.fit("y ~ x + z", data, **options)
        sentence, objective = closing(model), OBJECTIVES[model.objective]
        optimised, standard = (
            unioda.evaluate(new["y"], rule.predict(model.scores(new))).measure(objective)
            for rule in (model.rule, model.standard.rule)
        )
        # On noise, ESS and kappa are exactly 0 under any rule.
        truth = objective.sign * (optimised - standard) if self.signal else 0.0
        gain, loss = "holds up" in sentence, "do worse" in sentence
        wrong = (gain and truth <= 0) or (loss and truth >= 0)
        return {"claims a gain": gain, "claims a loss": loss, "wrongly": wrong, "true gain": truth}


FOUR, RARE, UNTESTED = (-0.8, 0.0, 0.8), (-0.2, 1.0, 1.9), {"permutations": 0}
EFFECTS: dict[str, dict[str, Any]] = {
    "40 cases": {"rows": 40},
    "40 cases, no test": {"rows": 40, "options": UNTESTED},
    "40 cases, no validation": {"rows": 40, "options": {"validate": None}},
    "40 cases, leave-one-out, no test": {"rows": 40, "options": UNTESTED | {"validate": "loo"}},
    "a hold-out of 60": {"rows": 100, "held_out": 60},
    "200 cases, a rare level": {"rows": 200, "cuts": RARE},
    "24 levels, a hold-out of 240": {
        "rows": 480,
        "cuts": tuple(NormalDist().inv_cdf(level / 24) for level in range(1, 24)),
        "held_out": 240,
        "options": UNTESTED | {"direction": "ascending"},
    },
    "informative weights": {"rows": 150, "weighted": True},
    "20 unequal clusters": {"rows": 240, "clusters": 20},
}
GAINS: dict[str, dict[str, Any]] = {
    "ESS": {"rows": 300},
    "ESS, no test": {"rows": 300, "options": UNTESTED},
    "ESS, a hold-out": {"rows": 300, "held_out": 300},
    "kappa": {"rows": 300, "options": {"objective": "kappa"}},
    "ESS, informative weights": {"rows": 300, "weighted": True},
    "ESS, 30 unequal clusters": {"rows": 300, "clusters": 30},
}
TRIALS = (
    {
        f"effect, {kind}: {name}": Effect(signal=signal, **design)
        for name, design in EFFECTS.items()
        for kind, signal in (("noise", 0), ("signal", 0.9))
    }
    | {
        f"gain, {kind}: {name}": Gain(signal=signal, cuts=FOUR, **design)
        for name, design in GAINS.items()
        for kind, signal in (("noise", 0), ("signal", 0.6))
    }
    | {"gain, signal: absolute error": Gain(300, 0.6, FOUR, options={"objective": "mae"})}
)
