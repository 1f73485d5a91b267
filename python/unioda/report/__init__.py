"""Shows results as text, tables, figures and documents. A result is first described as blocks
(headings, paragraphs and tables), which a renderer then writes in each format.

Importing this package makes it the presenter of every result. Its modules load on first use.
"""

from typing import TYPE_CHECKING

import polars as pl

from unioda.interface import public
from unioda.presentable import Presentable, Presenter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _load_presenter() -> Presenter:
    from unioda.report import show

    return show


Presentable._presenter = staticmethod(_load_presenter)


@public
def plot_subsets(
    subsets: pl.DataFrame, *, criterion: str = "bic", ax: "Axes | None" = None
) -> "Axes":
    """Plots a criterion such as BIC against the number of terms, for the best model of each size
    that `best_subsets` found. A ring marks the best model of all.

    Parameters
    ----------
    subsets : polars.DataFrame
        What `best_subsets` returns.
    criterion : str
        One of "bic", "aic", "cp", "press" and "adjusted_r2".
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> subsets = unioda.best_subsets("PID ~ selfLR + age + educ", "examples/anes96.csv")
    >>> unioda.plot_subsets(subsets, criterion="aic").get_ylabel()
    'AIC'
    """
    from unioda.report import regression_charts, show

    return show.draw(regression_charts.subsets_chart(subsets), ax, {"criterion": criterion})
