"""The layers of docs/architecture.md import one way."""

import ast
from pathlib import Path

import unioda

LAYERS = [
    ["_core", "errors", "arrays", "runtime", "executors", "writing", "presentable"],
    ["data"],
    ["regression"],
    ["classify"],
    ["model", "refitting", "streaming", "fitting"],
    ["batch"],
    ["report", "saving"],
    ["__init__"],
    ["sklearn", "cli", "__main__"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(path):
    """The parts of the package that a module imports as it loads."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = [*(start + alias.name).split("."), ""]
                if package == "unioda":
                    yield part if part in DEPTHS else "__init__"


def test_no_module_imports_a_later_layer():
    root = Path(unioda.__file__).parent
    imports = {
        (path.relative_to(root), part) for path in root.rglob("*.py") for part in imported(path)
    }
    assert (Path("fitting.py"), "classify") in imports
    assert not [
        (path, part)
        for path, part in imports
        if DEPTHS[part] > DEPTHS[path.parts[0].removesuffix(".py")]
    ]
