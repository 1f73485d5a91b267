"""The `unioda` command. Results go to standard output; progress and errors to standard error."""

import io
import os
import sys
from collections.abc import Sequence
from contextvars import copy_context

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from unioda import InputError, __version__
from unioda.cli import commands
from unioda.cli.flags import spellings
from unioda.cli.output import tell
from unioda.errors import FLAGS

HELP = """Exact optimal cutpoints for regression scores, with honest tests and validation.

For example:

    unioda fit survey.csv "satisfaction ~ age + income + C(region)"

Each command has its own --help.
"""

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit code. A refusal is one line on standard error."""
    try:
        if sys.stdout is None:
            raise InputError("Standard output is closed, so there is nowhere to print the result.")
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A file or pipe gets UTF-8. A label that a console lacks must not cost the result.
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        copy_context().run(_run_command, arguments)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        tell(f"{error} Put a formula in quotes, and commas between the items of a list.")
    except (CycloptsError, InputError) as error:
        tell(str(error))
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes again on exit, which would print a second complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        work = f"use {error.filename!r}" if error.filename else "write the output"
        tell(f"Cannot {work}: {error.strerror}.")
    else:
        return 0
    return BAD_INPUT


def _run_command(arguments: Sequence[str] | None) -> None:
    """Parses the arguments and runs their command, whose messages then spell options as flags."""
    app = App(
        name="unioda",
        help=HELP,
        help_format="markdown",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, command in enumerate(commands.ALL):
        app.command(command, sort_key=place)
    chosen = app.parse_commands(arguments)[1][-1]
    if chosen.default_command in commands.ALL:
        flags = [name for flag in chosen.assemble_argument_collection() for name in flag.names]
        FLAGS.set(spellings(flags))
    app(arguments, print_error=False, exit_on_error=False)
