"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import unioda

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def examples(page):
    """The page's Python blocks as one script, each line at its own line number."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.name}.py"
    script.write_text(examples(page), encoding="utf-8")
    plt.switch_backend("agg")
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in LINK.findall(page.read_text("utf-8"))]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_api_page_has_every_parameter_of_every_call():
    page = " ".join((ROOT / "docs" / "api.md").read_text("utf-8").split())
    for call in filter(inspect.isfunction, (getattr(unioda, name) for name in unioda.__all__)):
        listed = re.search(rf"(?<![\w`]){call.__name__}\((.*?)\) ->", page)[1]
        parameters = inspect.signature(call).parameters.values()
        bare = {str(one.replace(annotation=one.empty)).replace("'", '"') for one in parameters}
        assert set(listed.split(", ")) - {"*"} == bare
