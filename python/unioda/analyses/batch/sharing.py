"""Lets the formulas of `fit_many` that differ only in their outcome share one design matrix and one
least-squares factorisation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.scores import LinearMethod
from unioda.arrays import Floats
from unioda.data.cases import amount_codes
from unioda.data.columns import Label, present
from unioda.data.design import Design, build_design
from unioda.data.formula import parse_formula
from unioda.data.frames import as_frame, column
from unioda.data.levels import Outcome
from unioda.data.missing import Missing, apply_missing, missing_codes
from unioda.data.spec import labels
from unioda.data.units import Sampling
from unioda.regression.least_squares import basis
from unioda.regression.result import Regression


class BatchFormula(NamedTuple):
    """One formula of a batch, checked against the data."""

    text: str
    columns: list[str]
    """The names of the data columns from which the formula's design matrix is built."""
    design: bytes
    """A key that formulas share if they have the same predictors and their outcomes are missing in
    the same rows."""

    @classmethod
    def of(
        cls,
        text: str,
        frame: pl.DataFrame,
        spare: Sequence[str],
        amounts: Sequence[str],
        missing: Missing,
    ) -> Self:
        """Reads the formula `text`, in which a dot stands for the `spare` columns of the frame.

        `amounts` are the columns of the sampling design, such as the weights.
        """
        from hashlib import sha256

        formula = parse_formula(text)
        response = formula.response.variables
        right = formula.right.variables
        rest = [] if formula.variables else [name for name in spare if name not in response]
        columns = list(dict.fromkeys([*rest, *right, *response, *amounts]))
        series = {name: column(frame, name) for name in (*right, *response)}
        # An outcome that is also a predictor needs its own look at the formula.
        design = sha256(repr((formula.right.text, rest, {*response} & {*right} and text)).encode())
        for name in response:
            if (known := present(apply_missing(series[name], missing))) is not None:
                design.update(np.packbits(known).tobytes())
        return cls(text, columns, design.digest())


@dataclass(eq=False)
class SharedDesign:
    """Builds the design matrix once for several formulas with the same predictors, and pairs it
    with the outcome of each formula in turn."""

    missing: Missing
    sampling: Sampling
    keeps_incomplete: bool
    flexible: bool
    _first: Design | None = None

    def build(self, formula: str, data: pl.DataFrame) -> Design:
        """Returns the formula's `Design`, which reuses the matrix of the first formula that was
        built. `data` must have only the columns that the formula may use."""
        if (first := self._first) is None:
            missing = self._codes(data.columns) if amount_codes(self.missing) else self.missing
            given: dict[str, Any] = {"missing": missing, "keeps_incomplete": self.keeps_incomplete}
            given["flexible"] = self.flexible
            self._first = build_design(formula, data, self.sampling, **given)
            return self._first
        response = parse_formula(formula).response
        frame = as_frame(data, response.variables)
        columns = {series.name: apply_missing(series, self.missing) for series in frame}
        codes = {**first.spec.missing, **self._codes(columns)}
        spec = replace(first.spec, formula=formula, response=response, missing=codes)
        return replace(first, spec=spec, response=labels(response, columns, first.kept))

    def _codes(self, names: Iterable[str]) -> dict[str, list[Label]]:
        return {name: codes for name in names if (codes := missing_codes(self.missing, name))}


@dataclass(frozen=True, eq=False)
class Factorisation:
    """A least-squares fit whose triangular factor is reused to regress other outcomes on the same
    design matrix."""

    design: Design
    regression: Regression
    runner: _core.Runner

    @cached_property
    def basis(self) -> Floats:
        return basis(self.design, self.regression, self.runner)

    def project(self, design: Design, y: Floats) -> Regression:
        """Regresses another outcome `y` on the same design matrix. The result has coefficients and
        R², but no standard errors or tests."""
        first = self.regression
        weights = design.units.masses
        start = int(design.spec.intercept)
        assert first.geometry is not None
        centre = np.average(y, weights=weights) if start else 0.0
        centred = y - centre
        weighted = centred if weights is None else weights * centred
        # Unlike BLAS, einsum adds in the same order however many threads a worker allows.
        effects = np.einsum("ij,i->j", self.basis, weighted)
        coefficients = np.einsum("ij,j->i", first.geometry.inverse, effects)
        estimates = np.zeros(len(first.estimates))
        estimates[first.geometry.kept] = coefficients / math.sqrt(first.geometry.mean_weight)
        estimates[:start] += centre
        explained = np.square(effects[start:]).sum() / np.einsum("i,i", weighted, centred)
        return Regression(
            spec=design.spec,
            estimates=estimates,
            n=first.n,
            dropped=first.dropped,
            collinear=first.collinear,
            r2=min(float(explained), 1.0),
            geometry=first.geometry,
        )


@dataclass(frozen=True)
class SharedLeastSquares(LinearMethod):
    """Fits least squares for several outcomes. It factorises the first design matrix that it is
    given, and reuses the factorisation for each later outcome on that same matrix."""

    factored: list[Factorisation] = field(default_factory=list)

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Regression:
        if self.factored and self.factored[0].design.x is design.x:
            return self.factored[0].project(design, outcome.values.take(outcome.codes))
        regression = super().fit(design, outcome, runner)
        if not self.factored:
            self.factored.append(Factorisation(design, regression, runner))
        return regression
