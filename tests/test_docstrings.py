"""`help()` is enough to use every public call and result, and its examples run."""

import dataclasses
import doctest
import inspect
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import unioda
import unioda.sklearn
from unioda.presentable import Presentable

ROOT = Path(__file__).parent.parent
EXPORTED = [getattr(module, name) for module in (unioda, unioda.sklearn) for name in module.__all__]


def is_ours(item):
    return getattr(item, "__module__", "").startswith("unioda")


def descendants(base):
    """The public ones, since which private ones exist depends on what was imported before."""
    found = {kind for child in base.__subclasses__() for kind in (child, *descendants(child))}
    return {kind for kind in found if not kind.__name__.startswith("_")}


def fields(kind):
    declared = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field for field in declared if not field.name.startswith("_")]


def name_of(item):
    return item.__qualname__


def sections(item):
    """A method may inherit its docstring, as it does in `help()`, but a class needs its own."""
    text = inspect.getdoc(item) if inspect.isfunction(item) else item.__doc__
    return NumpyDocString(inspect.cleandoc(text or ""))


def described(item, *headings):
    """The names that have an entry with some text under one of these headings."""
    entries = (entry for heading in headings for entry in sections(item)[heading] if entry.desc)
    return {name.strip(" *") for entry in entries for name in entry.name.split(",")}


def in_the_manual(kind):
    """The methods of a class that the guide calls, or that an example puts in the reference."""
    pages = set((ROOT / "docs").glob("**/*.md")) - {ROOT / "docs" / "architecture.md"}
    manual = "".join(page.read_text("utf-8") for page in pages)
    return [
        method
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if is_ours(method) and name != "to_dict"
        if re.search(rf"[.`]{name}\(", manual) or ">>>" in (method.__doc__ or "")
    ]


RESULTS = sorted(filter(dataclasses.is_dataclass, descendants(Presentable)), key=name_of)
ESTIMATORS = [item for item in EXPORTED if inspect.isclass(item) and hasattr(item, "get_params")]
METHODS = {method for kind in RESULTS for method in in_the_manual(kind)}
CALLS = sorted({*filter(inspect.isfunction, EXPORTED), *METHODS}, key=name_of)


@pytest.mark.parametrize("call", [*CALLS, *ESTIMATORS], ids=name_of)
def test_a_call_describes_its_parameters_and_what_it_returns(call):
    signature = inspect.signature(call)
    assert sections(call)["Summary"]
    assert described(call, "Parameters") == signature.parameters.keys() - {"self"}
    if inspect.isfunction(call) and call.__annotations__.get("return") is not None:
        assert sections(call)["Returns"]


@pytest.mark.parametrize("result", RESULTS, ids=name_of)
def test_a_result_describes_attributes_that_it_has(result):
    members = inspect.getmembers(result, lambda one: isinstance(one, property | cached_property))
    present = {name for name, _ in members} | {field.name for field in fields(result)}
    own = described(result, "Attributes")
    assert own
    assert own <= present


@pytest.mark.parametrize("item", [*CALLS, *ESTIMATORS, *RESULTS], ids=name_of)
def test_the_example_runs(item, monkeypatch):
    monkeypatch.chdir(ROOT)
    plt.switch_backend("agg")
    example = "\n".join(sections(item)["Examples"])
    test = doctest.DocTestParser().get_doctest(example, {"unioda": unioda}, name_of(item), None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        failed, attempted = runner.run(test)
    finally:
        plt.close("all")
    assert attempted, "There is no example."
    assert not failed


def test_the_stub_matches_the_compiled_core(tmp_path):
    # PyO3 lists every name in `__all__` by itself.
    (allowed := tmp_path / "allowed.txt").write_text("unioda._core.__all__\n")
    options = ["--mypy-config-file", "pyproject.toml", "--allowlist", allowed]
    command = [sys.executable, "-m", "mypy.stubtest", *options, "unioda._core"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
