"""Lets Ctrl-C end the command without a traceback while the package is still being imported.

The package imports this first, because its entry point runs only after all the other imports.
"""

import os
import signal
import sys


def _is_starting() -> bool:
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "unioda"
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return script in ("unioda", "unioda.exe")


_PAUSED = _is_starting() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
if _PAUSED:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def handle_interrupts() -> None:
    """From here on Ctrl-C raises `KeyboardInterrupt`, so that unfinished files are removed."""
    if _PAUSED:
        signal.signal(signal.SIGINT, signal.default_int_handler)
