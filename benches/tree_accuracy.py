"""Held-out ESS of a grown tree and of scikit-learn's, on real ordinal outcomes and the same folds.

scikit-learn's tree has balanced classes, and its cost-complexity penalty is chosen by five inner
folds on balanced accuracy. The grown tree's design was chosen on the "development" half.
"""

import time
import warnings

import numpy as np
import polars as pl
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

import unioda
from ordinal_outcomes import HALVES, Study

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
PEER = GridSearchCV(
    DecisionTreeClassifier(class_weight="balanced", random_state=0),
    {"ccp_alpha": np.geomspace(0.05, 0.0005, 10)},
    scoring="balanced_accuracy",
    cv=StratifiedKFold(5, shuffle=True, random_state=1),
)


def compare(study: Study) -> tuple[float, float, float, float]:
    """Our ESS and the peer's, and the CPU seconds of each."""
    data = study.frame()
    start = time.process_time()
    found = unioda.tree(
        data,
        "y",
        validate=FOLDS,
        permutations=199,
        missing={name: [] for name in data.columns},
        threads=1,
    )
    middle = time.process_time()
    x, y = data.drop("y").to_dummies(pl.selectors.string()).to_numpy(), data["y"].to_numpy()
    predicted = cross_val_predict(PEER, x, y, cv=FOLDS)
    return (
        found.validation.ess,
        unioda.evaluate(y, predicted).ess,
        middle - start,
        time.process_time() - middle,
    )


def main() -> None:
    # A rare level is absent from some inner folds, and scikit-learn says so for each.
    warnings.simplefilter("ignore", UserWarning)
    everything = []
    print(f"{'':<44}{'grow':>8}{'sklearn':>8}")
    for half, studies in HALVES.items():
        for study in studies:
            everything.append(compare(study))
            print(f"{study.name:<44}{everything[-1][0]:8.1f}{everything[-1][1]:8.1f}", flush=True)
        ours, theirs, *_ = np.mean(everything[-len(studies) :], axis=0)
        print(f"{f'Mean, {half} half':<44}{ours:8.2f}{theirs:8.2f}")
    ours, theirs, our_time, their_time = np.transpose(everything)
    error = (ours - theirs).std(ddof=1) / np.sqrt(len(ours))
    print(f"{'Mean':<44}{ours.mean():8.2f}{theirs.mean():8.2f}")
    print(
        f"Ahead on {(ours > theirs).sum()} of {len(ours)}. Standard error of the lead: {error:.2f}."
    )
    print(f"CPU seconds: {our_time.sum():.1f} against {their_time.sum():.1f}.")


if __name__ == "__main__":
    main()
