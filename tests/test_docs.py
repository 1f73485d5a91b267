"""The README works, and the manual's build fails when it should. `docs/build` checks the manual."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from sphinx.cmd.build import build_main

ROOT = Path(__file__).parent.parent
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def test_the_readme_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    subprocess.run([sys.executable, "-c", example], cwd=ROOT, check=True)


def test_links_lead_to_files_in_the_repository():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [(page, link) for page in pages for link in LINK.findall(page.read_text("utf-8"))]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a site of one page with the manual's runner of examples, and gives the exit code."""
    monkeypatch.syspath_prepend(ROOT / "docs" / "tools")

    def build_page(text):
        (tmp_path / "conf.py").write_text('extensions = ["myst_parser", "examples"]')
        (tmp_path / "index.md").write_text(f"# Page\n\n{text}\n")
        return build_main(["-qW", "-b", "text", str(tmp_path), str(tmp_path / "site")])

    return build_page


def test_the_site_shows_what_an_example_prints(build, tmp_path):
    assert build("```python\nx = 6\n```\n\n```python\nprint(x * 7)\nx * 111\n```") == 0
    assert re.search(r"42\s+666", (tmp_path / "site" / "index.txt").read_text())


@pytest.mark.parametrize(
    "text",
    ["```python\n1 / 0\n```", "<!-- check\nassert 0\n-->", "[Gone](gone.md)", "[Gone](#gone)"],
)
def test_the_build_fails_on_a_broken_example_or_link(build, text):
    assert build(text) != 0
