"""Standardised coefficients: those of the same model fitted to z-scores.

Scaling a product as one column would make every beta depend on where its factors have their zero.
Each column is instead written as a polynomial in the z-scores of the variables and dummies.
"""

from collections import defaultdict

import numpy as np

from unioda.arrays import Floats
from unioda.data.formula import MAX_ORDER, Expression
from unioda.data.spec import Factor, Spec

_Product = list[tuple[str, float]]
"""The factors of a column, each a variable's name and what is subtracted from it."""


def betas(spec: Spec, estimates: Floats, means: Floats, sds: Floats, full: bool) -> Floats | None:
    """None where z-scores would give another model, or one with no unique coefficients.

    `means` and `sds` end with the outcome's. `full` says that no column is collinear.
    """
    if not spec.intercept:
        return None
    parts = [column for term in spec.terms for column in term.parts()]
    known = {column[0][0].uncentred for column in parts if len(column) == 1}
    products = [[one for part in column for one in _product(*part, known)] for column in parts]
    found: Floats = estimates * sds[:-1] / sds[-1]
    found[0] = np.nan
    if all(len(product) == 1 for product in products):
        return found
    scales = {
        product[0][0]: (means[column] + product[0][1], sds[column])
        for column, product in enumerate(products, 1)
        if len(product) == 1
    }
    keys = [tuple(sorted(name for name, _ in product)) for product in products]
    if not full or not scales.keys() >= {name for key in keys for name in key}:
        return None
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    for estimate, product in zip(estimates[1:], products, strict=True):
        polynomial: dict[tuple[str, ...], float] = {(): estimate}
        for name, subtracted in product:
            (mean, sd), longer = scales[name], defaultdict[tuple[str, ...], float](float)
            for key, value in polynomial.items():
                longer[key] += value * (mean - subtracted)
                longer[tuple(sorted((*key, name)))] += value * sd
            polynomial = longer
        for key, value in polynomial.items():
            totals[key] += value
    if not totals.keys() <= {(), *keys}:
        return None
    found[1:] = np.array([totals[key] for key in keys]) / sds[-1]
    return found


def _product(factor: Factor, choice: int | None, known: set[str]) -> _Product:
    """Any factor that is no product of `known` variables is a variable of its own."""
    if choice is not None:
        return [(factor.column_name(choice), 0.0)]
    product = _multiplied(factor.expression)
    if len(product) > 1 and not (len(product) <= MAX_ORDER and {*dict(product)} <= known):
        return [(factor.name, 0.0)]
    return product


def _multiplied(node: Expression) -> _Product:
    if node.kind == "call" and node.word == "center":
        return [(node.parts[0].text, node.learned[0])]
    inner = node.parts[0] if node.kind == "call" and node.word == "I" else node
    if set(inner.operators) == {"*"}:
        return [one for part in inner.parts for one in _multiplied(part)]
    if inner.operators == ("**",) and inner.parts[1].text in map(str, range(2, MAX_ORDER + 1)):
        return _multiplied(inner.parts[0]) * int(inner.parts[1].text)
    return [(node.text, 0.0)]
