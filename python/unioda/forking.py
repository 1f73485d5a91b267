"""Guards against polars in a forked process, where a query would wait for its threads for ever."""

import multiprocessing
import os

from unioda.errors import InputError

_IMPORTED_IN = os.getpid()
_queried_in: int | None = None
"""The id of the process in which this package has run a polars query, and so started polars'
threads. None until a query has run."""


def check_not_forked(work: str) -> None:
    """Raises an `InputError` if this process is a fork in which a polars query could hang. `work`
    names the task for the message, such as "read a file".

    A fork server only imports modules, so its children may start polars' threads for themselves.
    """
    global _queried_in
    process = os.getpid()
    method = multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True)
    forked = method == "fork" or (method != "forkserver" and process != _IMPORTED_IN)
    if forked or _queried_in not in (None, process):
        raise InputError(
            f"polars cannot {work} in a forked process. Start processes with the 'spawn' method, "
            "as in multiprocessing.get_context('spawn'), or do this before the fork."
        )
    _queried_in = process
