"""The layers that `pyproject.toml` declares hold, for imports inside functions too."""

import re
import subprocess
import sys
from pathlib import Path

from importlinter.cli import lint_imports

import unioda

ROOT = Path(__file__).parent.parent


def test_imports_follow_the_layers_and_run_in_no_circle():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


def test_only_the_command_line_reaches_the_public_calls_through_the_package_root():
    """The linter cannot tell these imports from those of the compiled core."""
    package, names = ROOT / "python" / "unioda", "|".join(unioda.__all__)
    from_root = re.compile(rf"^ *(import unioda$|from unioda import .*\b({names})\b)", re.MULTILINE)
    users = (path for path in package.rglob("*.py") if from_root.search(path.read_text("utf-8")))
    assert {path.relative_to(package).parts[0] for path in users} == {"cli"}


def test_importing_the_package_loads_no_layout():
    code = "import sys, unioda; print([m for m in sys.modules if m.startswith('unioda.report.')])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[]\n"
