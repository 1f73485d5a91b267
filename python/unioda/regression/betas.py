"""Standardised coefficients (betas) for a model with products or powers.

A beta is a coefficient of the same model fitted to z-scores. Scaling a product as one column would
make every beta depend on where its factors have their zero. Each column is instead written as a
polynomial in the z-scores of the variables and dummies.
"""

from collections import defaultdict

import numpy as np

from unioda.arrays import Floats
from unioda.data.formula import MAX_ORDER, Expression
from unioda.data.spec import Factor
from unioda.regression.reduced import Reduced

_Product = list[tuple[str, float]]
"""A design column written as a product of variables. Each entry has a variable's name and the
number that is subtracted from the variable before multiplying, such as its mean."""


def product_betas(
    reduced: Reduced, estimates: Floats, column_betas: Floats, *, is_collinear: bool
) -> Floats | None:
    """Returns the standardised coefficients (betas) of a model that has an intercept, and whose
    design columns may be products or powers of variables.

    `column_betas` are the betas got by standardising each design column as a whole, and are
    returned as they are if no column is a product. The result is None where fitting z-scores would
    give another model, or a model without unique coefficients.
    """
    parts = [column for term in reduced.spec.terms for column in term.parts()]
    mains = {column[0][0].uncentred for column in parts if len(column) == 1}
    products = [[item for part in column for item in _product(*part, mains)] for column in parts]
    if all(len(product) == 1 for product in products):
        return column_betas
    scales = {
        product[0][0]: (reduced.means[column] + product[0][1], reduced.sds[column])
        for column, product in enumerate(products, 1)
        if len(product) == 1
    }
    keys = [tuple(sorted(name for name, _ in product)) for product in products]
    if is_collinear or not scales.keys() >= {name for key in keys for name in key}:
        return None
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    for estimate, product in zip(estimates[1:], products, strict=True):
        polynomial: dict[tuple[str, ...], float] = {(): estimate}
        for name, subtracted in product:
            mean, sd = scales[name]
            longer: dict[tuple[str, ...], float] = defaultdict(float)
            for key, value in polynomial.items():
                longer[key] += value * (mean - subtracted)
                longer[tuple(sorted((*key, name)))] += value * sd
            polynomial = longer
        for key, value in polynomial.items():
            totals[key] += value
    if not totals.keys() <= {(), *keys}:
        return None
    return np.array([np.nan, *(totals[key] / reduced.sds[-1] for key in keys)])


def _product(factor: Factor, choice: int | None, mains: set[str]) -> _Product:
    """Writes a formula's factor, or its dummy for one `choice`, as a product of variables.

    A factor that is no product of the main effects in `mains` counts as a variable itself.
    """
    if choice is not None:
        return [(factor.column_name(choice), 0.0)]
    product = _multiplied(factor.expression)
    if len(product) > 1 and not (len(product) <= MAX_ORDER and {*dict(product)} <= mains):
        return [(factor.name, 0.0)]
    return product


def _multiplied(node: Expression) -> _Product:
    """Returns the variables that an expression multiplies, each with the number that centring
    subtracts from it. A whole power is written out in full, so I(x**2) gives x twice."""
    if node.kind == "call" and node.word == "center":
        return [(node.parts[0].text, node.learned[0])]
    inner = node.parts[0] if node.kind == "call" and node.word == "I" else node
    if set(inner.operators) == {"*"}:
        return [item for part in inner.parts for item in _multiplied(part)]
    if inner.operators == ("**",) and inner.parts[1].text in map(str, range(2, MAX_ORDER + 1)):
        return _multiplied(inner.parts[0]) * int(inner.parts[1].text)
    return [(node.text, 0.0)]
