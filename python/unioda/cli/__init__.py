"""The `unioda` command. Results go to standard output; progress and errors to standard error."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from unioda import InputError, __version__
from unioda.cli import commands
from unioda.cli.flags import with_flags
from unioda.cli.output import tell

HELP = """Exact optimal cutpoints for regression scores, with honest tests and validation.

For example:

    unioda fit survey.csv "satisfaction ~ age + income + C(region)"

Each command has its own --help.
"""

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def build_app() -> App:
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
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    app = build_app()
    try:
        if sys.stdout is None:
            raise InputError("Standard output is closed, so there is nowhere to print the result.")
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A file or pipe gets UTF-8. A label that a console lacks must not cost the result.
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        app(arguments, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        tell(f"{error} Put a formula in quotes, and commas between the items of a list.")
        return BAD_INPUT
    except CycloptsError as error:
        tell(str(error))
        return BAD_INPUT
    except InputError as error:
        tell(with_flags(str(error), _keywords(app, arguments)))
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes again on exit, which would print a second complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        work = f"use {error.filename!r}" if error.filename else "write the output"
        tell(f"Cannot {work}: {error.strerror}.")
        return BAD_INPUT
    return 0


def _keywords(app: App, arguments: Sequence[str] | None) -> set[str]:
    """The flags of the command that was run, as Python spells them."""
    command = app.parse_commands(arguments)[1][-1]
    if command.default_command is None:
        return set()
    names = (name for one in command.assemble_argument_collection() for name in one.names)
    return {name[2:].replace("-", "_") for name in names if name.startswith("--")}
