"""Draws the README's figure from the example survey: python examples/figure.py docs/figure.png"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import unioda

FORMULA = "PID ~ selfLR + ClinLR + DoleLR + age + educ + income"
PARTY = [
    "Strong Democrat",
    "Weak Democrat",
    "Leans Democrat",
    "Independent",
    "Leans Republican",
    "Weak Republican",
    "Strong Republican",
]


def main(path: str = "figure.png") -> None:
    model = unioda.fit(FORMULA, Path(__file__).with_name("anes96.csv"), permutations=0)
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(6, 5))
    model.plot("scores", ax=left)
    model.plot("sensitivity", ax=right)
    left.set_yticks(range(len(PARTY)), PARTY)
    for ax, title in (left, "Rounding misses the ends"), (right, "Optimal cuts reach them"):
        ax.set_ylabel("")
        ax.set_title(title, loc="left", pad=24, fontweight="bold")
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
