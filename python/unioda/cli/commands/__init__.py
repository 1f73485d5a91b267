"""One function for each command. Its docstring is its --help."""

from collections.abc import Callable

from unioda.cli.commands.analyses import fit, oda, run, screen, tree
from unioda.cli.commands.predictions import evaluate, predict
from unioda.cli.commands.regression import regress, select

ALL: tuple[Callable[..., None], ...] = (
    fit,
    predict,
    oda,
    screen,
    tree,
    evaluate,
    regress,
    select,
    run,
)
