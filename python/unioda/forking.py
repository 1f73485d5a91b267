"""polars' threads do not survive a fork, so a query in a forked child would wait for ever."""

import os
import sys

from unioda.errors import InputError


def _inherited_polars() -> bool:
    """Whether this is a forked worker in which polars was loaded before this package."""
    processes = sys.modules.get("multiprocessing")
    if processes is None or processes.parent_process() is None:
        return False
    first = next(name for name in list(sys.modules) if name in ("polars", "unioda"))
    return first == "polars" and processes.get_start_method(allow_none=True) == "fork"


_SAFE_PROCESS = None if _inherited_polars() else os.getpid()


def check_not_forked(work: str) -> None:
    """`work` is what polars would have to do, such as "read a file"."""
    if os.getpid() != _SAFE_PROCESS:
        raise InputError(
            f"polars cannot {work} in a forked process. Start processes with the 'spawn' method, "
            "as in multiprocessing.get_context('spawn'), or do this before the fork."
        )
