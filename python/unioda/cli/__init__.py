"""The `unioda` command. Results go to standard output; progress and errors to standard error."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from unioda import InputError, __version__
from unioda.cli import commands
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the console cannot show must not cost the whole result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        tell(f"{error} Put a formula in quotes, and commas between the items of a list.")
        return BAD_INPUT
    except (InputError, CycloptsError) as error:
        tell(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on exit, which would print a second complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    return 0
