"""What the commands have in common: the defaults of their options, and --diagnostics."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from unioda.cli.options import (
    Reading,
    Rows,
    Running,
    Search,
    TreeSearch,
)
from unioda.cli.output import Output, TableOutput
from unioda.errors import InputError

Names = Annotated[tuple[str, ...], Parameter(n_tokens=1)]
Saved = Annotated[Path | None, Parameter(group="Output")]

# Shared as defaults, which is safe because they are frozen.
READING, ROWS, SEARCH, RUNNING = Reading(), Rows(), Search(), Running()
TREE_SEARCH = TreeSearch()
OUTPUT, TABLE = Output(), TableOutput()


def check_diagnostics(wanted: bool, estimator: str | None) -> None:
    if wanted and estimator not in (None, "ols"):
        raise InputError(f"--diagnostics are of least squares, not of --estimator {estimator}.")


def diagnostics_of(regression: Any, wanted: bool) -> dict[str, Any]:
    return {"diagnostics": regression.diagnostics()} if wanted else {}
