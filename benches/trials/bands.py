"""How often the test of `bands` rejects, and how often its held-out intervals cover the truth."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

import unioda

POPULATION = 60_000
NOISINESS = np.linspace(0, 1, 30)[:, None]
"""The SD of the noise that each marker of a screen adds to the score."""


@dataclass(frozen=True)
class Study:
    """A uniform score x, and an outcome whose log odds, mean or log hazard is `effect` times a
    standardised line or step in x."""

    kind: str
    rows: int = 300
    effect: float = 0.0
    is_step: bool = False
    rate: float = 0.3
    """The share of events, roughly."""
    errors: str = "normal"
    spread: str = "even"
    """How the measurement's SD, or the length of follow-up, changes with the score: "even",
    "rising", or "jumps" to a high level where the score lies in the range `noisy`."""
    noisy: tuple[float, float] = (0.9, 1)
    weights: str = ""
    """What the chance of selection depends on: "x", "y", "xy", or "top" for a sixth of the chance
    in the top third of the score."""
    controls: float = 0.3
    """Under weights by "y", the relative chance of a case without the event, or below zero."""
    clusters: int = 0
    strata: int = 0
    whole_years: bool = False
    n_bands: int | str = 6

    def draw(self, random: np.random.Generator, rows: int, clusters: int) -> pl.DataFrame:
        cluster = np.arange(rows) % (clusters or rows)
        if clusters:
            sizes = np.exp(0.5 * random.normal(size=clusters))
            cluster = random.choice(clusters, rows, p=sizes / sizes.sum())
        shared = random.normal(size=(2, clusters or rows))[:, cluster] * bool(clusters)
        stratum = cluster % (self.strata or 1)
        by_stratum = stratum / max(self.strata, 1) - 0.5 * bool(self.strata)
        x = 1 / (1 + np.exp(-random.logistic(size=rows) - 1.5 * shared[0] - 3 * by_stratum))
        signal = (x > 0.6) * 2.0 - 0.8 if self.is_step else (x - 0.5) * 12**0.5
        level = self.effect * signal + 0.5 * shared[1] + 1.5 * by_stratum
        low, high = self.noisy
        spread = np.exp(2 * x - 1) if self.spread == "rising" else 1.0
        if self.spread == "jumps":
            spread = np.where((low < x) & (x < high), 4, 0.7)
        columns = {"x": x, "cluster": cluster, "stratum": stratum}
        if self.kind == "binary":
            odds = self.rate / (1 - self.rate) * np.exp(level)
            return pl.DataFrame(columns | {"y": (random.random(rows) < odds / (1 + odds)) * 1})
        if self.kind == "measured":
            errors = {
                "normal": random.normal(size=rows),
                "t3": random.standard_t(3, rows) / 3**0.5,
                "lognormal": (random.lognormal(size=rows) - np.exp(0.5)) / 2.16,
            }
            return pl.DataFrame(columns | {"y": level + spread * errors[self.errors]})
        time = random.exponential(size=rows) / np.exp(level)
        end = random.exponential(size=rows) * self.rate / (1 - self.rate) * spread**2
        if self.whole_years:
            time = np.ceil(5 * time)
            end = np.full(rows, 5)
        return pl.DataFrame(columns | {"y": np.minimum(time, end), "event": (time <= end) * 1})

    def sample(self, seed: int) -> tuple[pl.DataFrame, dict[str, object]]:
        random = np.random.default_rng(seed)
        surplus = round(1 / self.controls) if self.weights else 1
        data = self.draw(random, self.rows * surplus, self.clusters)
        options = {"n_bands": self.n_bands, "threads": 1, "seed": seed}
        options |= {"event": "event"} if self.kind == "survival" else {}
        options |= {"clusters": "cluster"} if self.clusters else {}
        options |= {"strata": "stratum"} if self.strata else {}
        if self.weights:
            chance = np.exp(-2.5 * data["x"].to_numpy() * ("x" in self.weights))
            if self.weights == "top":
                chance = np.where(data["x"] > 2 / 3, 1 / 6, 1)
            if "y" in self.weights:
                chance *= np.where(data[options.get("event", "y")] > 0, 1, self.controls)
            chance = np.minimum(chance / chance.mean() / surplus, 1)
            data = data.with_columns(w=1 / chance).filter(random.random(len(data)) < chance)
            options["weights"] = "w"
        return data, options

    def rejects(self, seed: int) -> bool | None:
        data, options = self.sample(seed)
        if data[options.get("event", "y")].max() == 0:
            return None
        result = unioda.bands("x", "y", data=data, permutations=199, validate=None, **options)
        return result.significance.p_value <= 0.05

    def test(self, seed: int) -> dict[str, bool | None]:
        return {
            "noise, 2 bands": replace(self, n_bands=2).rejects(seed),
            "6 bands": self.rejects(seed),
            "power": self.with_effect(0.15).rejects(seed),
        }

    def screen(self, seed: int) -> dict[str, bool]:
        """Whether a screen finds any of 30 markers of noise, and whether it finds the score when
        that has an effect. The markers follow the score more or less closely, and a third of them
        have gaps."""

        def passes(study: Study) -> list[bool]:
            data, options = study.sample(seed)
            random = np.random.default_rng([seed, 1])
            markers = data["x"].to_numpy() + random.normal(size=(30, len(data))) * NOISINESS
            markers[20:][random.random((10, len(data))) < 0.2] = np.nan
            data = data.with_columns(pl.DataFrame(markers.T))
            names = data.columns[-30:]
            table = unioda.screen(data, "y", names, permutations=199, validate=None, **options)
            return (table["p_adjusted"] <= 0.05).to_list()

        return {"any find in noise": any(passes(self)), "power": passes(self.with_effect(0.2))[0]}

    def with_effect(self, correlation: float) -> "Study":
        """The same study with about this correlation between the score and the outcome."""
        spread = 1 if self.kind == "measured" else (self.rate * (1 - self.rate)) ** 0.5
        return replace(self, effect=correlation / spread * (0.8 if self.kind == "survival" else 1))

    @cached_property
    def population(self) -> pl.DataFrame:
        return self.draw(
            np.random.default_rng(10**9), POPULATION, self.clusters and POPULATION // 8
        )

    def coverage(self, seed: int) -> dict[str, float | None]:
        """The percentage of the bands whose intervals hold the figure of the printed band in the
        population, for the held-out and the training table."""
        data, options = self.sample(seed)
        result = unioda.bands("x", "y", data=data, permutations=199, **options)
        figures = {"binary": ["rate"], "measured": ["mean"], "survival": ["median", "hazard_ratio"]}
        if result.n_bands == 1:
            return {}
        plain = dict.fromkeys(("weights", "clusters", "strata"), False)
        truth = result.evaluate(self.population, **plain).bands
        shares = {"bands": result.n_bands}
        for rows in "validation", "training":
            table = getattr(result, rows).bands
            for name in figures[self.kind]:
                is_ratio = name == "hazard_ratio"
                limits = ("ratio_lower", "ratio_upper") if is_ratio else ("lower", "upper")
                lower, upper = table.select(limits).to_numpy().T
                true = truth[name].to_numpy()
                # A median's limit that was not reached lies beyond every time.
                known = ~np.isnan(true + lower)
                holds = ((lower <= true) & ~(upper < true))[known]
                shares[f"{rows} {name}"] = 100 * holds.mean() if known.any() else None
        return shares


BINARY = Study("binary")
MEASURED = Study("measured")
CASE_CONTROL = Study("binary", rate=0.05, weights="y", controls=0.05)
CASE_COHORT = replace(CASE_CONTROL, kind="survival", rate=0.3, effect=0.5, n_bands=3)
JUMP = replace(MEASURED, spread="jumps")
SURVIVAL = Study("survival", rate=0.5)
TESTS = {
    "two classes": BINARY,
    "3% events": replace(BINARY, rate=0.03),
    "measurement": MEASURED,
    "measurement, 40 rows": replace(MEASURED, rows=40),
    "heavy tails": replace(MEASURED, errors="t3"),
    "lognormal": replace(MEASURED, errors="lognormal"),
    "SD rises sevenfold": replace(MEASURED, spread="rising"),
    "SD rises sevenfold, 60 rows": replace(MEASURED, spread="rising", rows=60),
    "SD rises sevenfold, lognormal": replace(MEASURED, spread="rising", errors="lognormal"),
    "SD jumps in the top tenth": JUMP,
    "SD jumps in the top tenth, 100 rows": replace(JUMP, rows=100),
    "SD jumps in the top tenth, heavy tails": replace(JUMP, errors="t3"),
    "SD jumps in the top tenth, lognormal": replace(JUMP, errors="lognormal"),
    "SD jumps in the top tenth, 4 strata": replace(JUMP, strata=4),
    "SD jumps in the top tenth, 30 clusters": replace(JUMP, clusters=30),
    "SD jumps in the top 7%": replace(JUMP, noisy=(0.93, 1)),
    "SD jumps in the top 7%, 3,000 rows": replace(JUMP, noisy=(0.93, 1), rows=3000),
    "SD jumps in the ninth tenth": replace(JUMP, noisy=(0.8, 0.9)),
    "SD jumps in an inner 3%, 3,000 rows": replace(JUMP, noisy=(0.93, 0.96), rows=3000),
    "survival": SURVIVAL,
    "survival, 5% events": replace(SURVIVAL, rate=0.05),
    "survival in whole years": replace(SURVIVAL, whole_years=True),
    "follow-up rises": replace(SURVIVAL, rate=0.2, spread="rising"),
    "follow-up rises, 80 rows": replace(SURVIVAL, rate=0.3, spread="rising", rows=80),
    "follow-up long in the top tenth": replace(SURVIVAL, rate=0.2, spread="jumps"),
    "weights by outcome": replace(BINARY, weights="y"),
    "weights by outcome, 1 control in 20": CASE_CONTROL,
    "weights by both, 1 control in 20": replace(CASE_CONTROL, weights="xy"),
    "weights by outcome, 1 control in 20, survival": replace(CASE_CONTROL, kind="survival"),
    "weights by outcome, measurement": replace(MEASURED, weights="y", controls=0.1),
    "weights by score": replace(BINARY, weights="x"),
    "weights by both": replace(BINARY, weights="xy"),
    "weights by both, measurement": replace(MEASURED, weights="xy"),
    "weights by both, survival": replace(SURVIVAL, weights="xy"),
    "weights jump": replace(BINARY, weights="top"),
    "weights jump, 10% events": replace(BINARY, weights="top", rate=0.1),
    "weights jump, 3% events": replace(BINARY, weights="top", rate=0.03),
    "weights jump, lognormal": replace(MEASURED, weights="top", errors="lognormal"),
    "weights jump, survival, 10% events": replace(SURVIVAL, weights="top", rate=0.1),
    "weights by score, 10% events": replace(BINARY, weights="x", rate=0.1),
    "weights by score, 3% events": replace(BINARY, weights="x", rate=0.03),
    "weights by score, survival, 10% events": replace(SURVIVAL, weights="x", rate=0.1),
    "weights by both, 10% events": replace(BINARY, weights="xy", rate=0.1),
    "weights by score, 10% events, 30 clusters": replace(
        BINARY, weights="x", rate=0.1, clusters=30
    ),
    "weights by score, 10% events, 4 strata": replace(BINARY, weights="x", rate=0.1, strata=4),
    "weights jump, measurement": replace(MEASURED, weights="top"),
    "weights jump, survival": replace(SURVIVAL, weights="top"),
    "weights by both, follow-up rises": replace(SURVIVAL, weights="xy", rate=0.2, spread="rising"),
    "weights by score, follow-up rises": replace(SURVIVAL, weights="x", rate=0.2, spread="rising"),
    "30 clusters": replace(BINARY, clusters=30),
    "30 clusters, 10% events": replace(BINARY, clusters=30, rate=0.1),
    "30 clusters, weights by score": replace(BINARY, clusters=30, weights="x"),
    "30 clusters, weights by score, survival": replace(
        SURVIVAL, clusters=30, weights="x", rate=0.2
    ),
    "12 clusters, measurement": replace(MEASURED, clusters=12),
    "30 clusters, follow-up rises": replace(SURVIVAL, clusters=30, spread="rising"),
    "30 clusters, weights by both": replace(BINARY, clusters=30, weights="xy"),
    "matched pairs": replace(BINARY, strata=150),
    "matched pairs, SD rises sevenfold": replace(MEASURED, strata=150, spread="rising"),
    "matched pairs, follow-up rises": replace(SURVIVAL, strata=150, spread="rising"),
    "sets of 4, SD rises sevenfold": replace(MEASURED, strata=75, spread="rising"),
    "sets of 4, SD jumps in the top tenth": replace(JUMP, strata=75),
    "sets of 4, lognormal": replace(MEASURED, strata=75, errors="lognormal"),
    "sets of 4, follow-up rises": replace(SURVIVAL, strata=75, spread="rising"),
    "sets of 4, weights by both": replace(BINARY, strata=75, weights="xy"),
    "sets of 4, weights by score": replace(BINARY, strata=75, weights="x"),
    "4 strata": replace(BINARY, strata=4),
    "4 strata, follow-up rises": replace(SURVIVAL, strata=4, spread="rising"),
    "4 strata, weights by both": replace(BINARY, strata=4, weights="xy"),
}
INTERVALS = {
    "noise, 3 bands": replace(BINARY, n_bands=3),
    "two classes, 3 bands": replace(BINARY, effect=0.7, n_bands=3),
    "two classes, auto": replace(BINARY, effect=0.7, n_bands="auto"),
    "two classes, weak, auto": replace(BINARY, effect=0.3, n_bands="auto"),
    "two classes, 3,000 rows, 5 bands": replace(BINARY, effect=0.7, rows=3000, n_bands=5),
    "5% events, step": replace(BINARY, effect=0.7, rate=0.05, is_step=True, n_bands=2),
    "weights by both": replace(BINARY, effect=0.7, weights="xy", n_bands=3),
    "30 clusters": replace(BINARY, effect=0.7, clusters=30, n_bands=3),
    "weights by score, 10% events": replace(BINARY, effect=0.7, rate=0.1, weights="x", n_bands=3),
    "1 control in 20": replace(CASE_CONTROL, effect=0.7, n_bands=3),
    "SD rises sevenfold": replace(MEASURED, effect=0.4, spread="rising", n_bands=3),
    "SD jumps in the top tenth": replace(JUMP, effect=0.4, n_bands=3),
    "measurement, noise": replace(MEASURED, n_bands=2),
    "measurement, 3 bands": replace(MEASURED, effect=0.4, n_bands=3),
    "lognormal, 3 bands": replace(MEASURED, effect=0.4, errors="lognormal", n_bands=3),
    "survival, noise": replace(SURVIVAL, n_bands=2),
    "survival, 3 bands": replace(SURVIVAL, effect=0.5, n_bands=3),
    "survival, follow-up rises": replace(SURVIVAL, effect=0.5, spread="rising", n_bands=3),
    "survival, weights by both": replace(SURVIVAL, effect=0.5, weights="xy", n_bands=3),
    "survival, 1 control in 5": replace(CASE_COHORT, controls=0.2),
    "survival, 1 control in 20": CASE_COHORT,
    "survival, 30 clusters": replace(SURVIVAL, effect=0.5, clusters=30, n_bands=3),
}
TRIALS = {f"test, {name}": study.test for name, study in TESTS.items()}
SCREENS = (
    "two classes",
    "3% events",
    "lognormal",
    "SD rises sevenfold",
    "SD jumps in the top tenth",
    "survival",
    "follow-up rises",
    "weights by both",
    "weights jump, 10% events",
    "30 clusters",
)
TRIALS |= {f"screen, {name}": TESTS[name].screen for name in SCREENS}
TRIALS |= {f"intervals, {name}": study.coverage for name, study in INTERVALS.items()}
