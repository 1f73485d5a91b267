"""The entry point of the `unioda` command and of `python -m unioda`."""

import gc
import sys


def start() -> int:
    # Imported modules live until exit. Freezing them spares the collector its passes over them,
    # which are a large part of a short run.
    gc.freeze()
    from unioda.cli import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    sys.exit(start())
