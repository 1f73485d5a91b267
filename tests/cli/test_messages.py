"""A message spells an option as the user types it: a keyword in Python, a flag in a command."""

import ast
import inspect
import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

import pytest
from cyclopts import App

import unioda
from unioda.cli import commands, flags
from unioda.errors import FLAGS

SOURCE = Path(unioda.__file__).parent


def command_line_options():
    names = {"weighted", "labels"}  # --unweighted and --codes
    for command in commands.ALL:
        for name, parameter in inspect.signature(command).parameters.items():
            kind = (*get_args(parameter.annotation), parameter.annotation)[0]
            if is_dataclass(kind):
                names |= {field.name for field in fields(kind)}
            elif parameter.kind == parameter.KEYWORD_ONLY:
                names.add(name)
    return names


def literal_text(node):
    """The strings within a node, apart from those that are handed to `errors.option`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func) == "option"):
        for child in ast.iter_child_nodes(node):
            yield from literal_text(child)


def keywords_in_errors(source, options):
    """The line and name of each `name=` in the literal text of an InputError."""
    return [
        (text.lineno, name)
        for call in ast.walk(ast.parse(source))
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("InputError")
        for text in literal_text(call)
        for name in re.findall(r"(?<![\w-])(\w+)=", text.value)
        if name in options
    ]


def test_no_error_spells_an_option_of_the_command_line_as_a_keyword():
    options = command_line_options()
    spelt = [
        f"{path.relative_to(SOURCE)}:{line} has {name}=, and should use errors.option"
        for path in sorted(SOURCE.rglob("*.py"))
        if path.parent.name != "sklearn"  # No command reaches the estimators.
        for line, name in keywords_in_errors(path.read_text("utf-8"), options)
    ]
    assert not spelt, "\n".join(spelt)


def test_the_scan_finds_keywords_in_plain_and_formatted_text():
    source = """
raise InputError("List them in levels=, or give executor=.")
raise InputError(f"{name} needs decimal={mark!r}.")
raise InputError(f"List them in {option('levels')}.")
"""
    assert keywords_in_errors(source, command_line_options()) == [(2, "levels"), (3, "decimal")]


@pytest.mark.parametrize(
    ("name", "value", "typed"),
    [
        ("min_size", ..., "--min-size"),
        ("levels", ["a b", 2], '--levels "a b,2"'),
        ("missing", {"age": [98, 99], "x": []}, "--missing age=98,99 --missing x="),
        ("validate", None, "--validate none"),
        ("categorical", True, "--categorical"),
        ("categorical", False, "--ordered"),
        ("weighted", False, "--unweighted"),
    ],
)
def test_a_flag_is_spelt_with_its_value(name, value, typed):
    known = ["--min-size", "--levels", "--missing", "--validate", "--categorical", "--unweighted"]
    assert flags.spellings(known)[name](value) == typed


def test_python_gets_its_own_spelling_back_after_a_command(cli, anes96):
    assert "--seed" in cli("fit", anes96, "PID ~ age", "--seed", "-1").refusal
    assert not FLAGS.get()


def test_a_shared_option_needs_only_its_declaration(monkeypatch):
    monkeypatch.setitem(flags.MEANINGS, "tries", "tries : int\n    How often.\n    In Python, too.")
    monkeypatch.setitem(flags._DECLARED_TYPES, "tries", int)
    given = {}

    def command(**options):
        given.update(options)

    flags.add_flags(command, {"tries": 3}, {})
    app = App(default_command=command, result_action="return_value")
    app(["--tries", "1e3"], exit_on_error=False)
    assert given == {"tries": 1000}
    (flag,) = app.assemble_argument_collection()
    assert (flag.parameter.help.strip(), flag.field_info.default) == ("How often.", 3)
