"""What people do without exact cuts: each peer goes from training rows to predicted levels."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Peer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From the training predictors, their levels numbered from 0, and new predictors."""

# The defaults of boosting and forests overfit survey data, and would be too easy to beat.
SHALLOW = {"max_depth": 3, "learning_rate": 0.05, "random_state": 0}


def ess(actual: np.ndarray, predicted: np.ndarray) -> float:
    sensitivities = [np.mean(predicted[actual == level] == level) for level in np.unique(actual)]
    return 100 * (sum(sensitivities) - 1) / (len(sensitivities) - 1)


def kappa(actual: np.ndarray, predicted: np.ndarray) -> float:
    """With quadratic weights, times 100."""
    by_chance = actual.var() + predicted.var() + (actual.mean() - predicted.mean()) ** 2
    return 100 * (1 - np.mean((actual - predicted) ** 2) / by_chance)


def rounding(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    return LinearRegression().fit(x, y).predict(new).round().clip(0, y.max())


def midway(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    line, levels = LinearRegression().fit(x, y), np.unique(y)
    means = np.array([line.predict(x[y == level]).mean() for level in levels])
    return levels[np.abs(line.predict(new)[:, None] - means).argmin(axis=1)]


def stretched(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    line = LinearRegression().fit(x, y)
    spread = (line.predict(new) - y.mean()) * y.std() / line.predict(x).std()
    return (y.mean() + spread).round().clip(0, y.max())


def logit(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), model).fit(x, y).predict(new)


def forest(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    model = RandomForestClassifier(
        200, min_samples_leaf=10, class_weight="balanced", random_state=0
    )
    return model.fit(x, y).predict(new)


def boosting(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    return HistGradientBoostingClassifier(class_weight="balanced", **SHALLOW).fit(x, y).predict(new)


def tuned_cuts(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Boosted regression, with cuts that Nelder and Mead's search tunes for out-of-fold kappa."""
    model = HistGradientBoostingRegressor(**SHALLOW)
    scores = cross_val_predict(model, x, y, cv=KFold(5, shuffle=True, random_state=0))
    start = np.quantile(scores, np.bincount(y).cumsum()[:-1] / len(y))
    found = minimize(
        lambda cuts: -kappa(y, np.sort(cuts).searchsorted(scores)), start, method="Nelder-Mead"
    )
    return np.sort(found.x).searchsorted(model.fit(x, y).predict(new))


PEERS: dict[str, Peer] = {
    "rounding": rounding,
    "midway between class means": midway,
    "stretched and rounded": stretched,
    "balanced multinomial logit": logit,
    "balanced random forest": forest,
    "balanced boosting": boosting,
    "boosting with tuned cuts": tuned_cuts,
}
