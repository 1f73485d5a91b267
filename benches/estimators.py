"""The scikit-learn classifiers beside the calls that they wrap, and beside scikit-learn's own."""

import importlib.util
from functools import partial

import numpy as np
import polars as pl

import unioda
from harness import best_time, least_time, row


def sample(rows: int, columns: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    latent = X.sum(axis=1) / np.sqrt(columns) + random.normal(size=rows)
    return X, np.digitize(latent, np.linspace(-2, 2, levels - 1))


def compare(rows: int) -> None:
    from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.model_selection import TunedThresholdClassifierCV

    from unioda.sklearn import OptimalCutpoints, OptimizedRegression, ess_score

    X, y = sample(rows, 10, 7)
    frame = pl.DataFrame(X).with_columns(y=y)
    classifier = OptimizedRegression()
    ours = best_time(lambda: classifier.fit(X, y))
    wrapped = best_time(lambda: unioda.fit("y ~ .", frame, permutations=0, validate=None))
    row(f"OptimizedRegression.fit, {rows:,} x 10", ours, "unioda.fit", wrapped)
    row("", ours, "LinearRegression.fit", best_time(lambda: LinearRegression().fit(X, y)))

    model = unioda.fit("y ~ .", frame, permutations=0, validate=None)
    ours, wrapped = (
        best_time(lambda: classifier.predict(X)),
        best_time(lambda: model.predict(frame)),
    )
    row("OptimizedRegression.predict", ours, "Model.predict", wrapped)

    regressor = LinearRegression().fit(X, y)
    ours = best_time(lambda: OptimalCutpoints(regressor, cv="prefit").fit(X, y))
    wrapped = best_time(lambda: unioda.cutpoints(regressor.predict(X), y))
    row("OptimalCutpoints.fit, prefit", ours, "predict and unioda.cutpoints", wrapped)

    high = (y > 3).astype(int)
    tuner = TunedThresholdClassifierCV(RidgeClassifier(), cv=5)
    ours = best_time(lambda: OptimalCutpoints(Ridge(), cv=5).fit(X, high), 1)
    theirs = best_time(lambda: tuner.fit(X, high), 1)
    row("OptimalCutpoints.fit, 2 levels, 5 folds", ours, "TunedThresholdClassifierCV", theirs)

    predicted = classifier.predict(X)
    theirs = best_time(lambda: balanced_accuracy_score(y, predicted, adjusted=True))
    row("ess_score", best_time(lambda: ess_score(y, predicted)), "balanced_accuracy_score", theirs)


def selector(levels: int, direction: str) -> None:
    from unioda.sklearn import ScreenSelector

    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 300))
    latent = X[:, :5].sum(axis=1) + 3 * random.normal(size=len(X))
    y = latent.argsort().argsort() * levels // len(X)
    job = partial(ScreenSelector(5, direction=direction, threads=1).fit, X, y)
    row(f"ScreenSelector(k=5), 20,000 x 300, {levels} levels, {direction}", least_time(job, 2))


def main() -> None:
    if not importlib.util.find_spec("sklearn"):
        print("skipped: scikit-learn is not installed")
        return
    for rows in 1_000, 200_000:
        compare(rows)
    for levels, direction in (2, "any"), (5, "monotone"), (5, "any"):
        selector(levels, direction)


if __name__ == "__main__":
    main()
