"""Settings of the manual's site. `docs/build` builds it."""

import sys
from pathlib import Path

import unioda

sys.path.insert(0, str(Path(__file__).with_name("tools")))

project = "unioda"
release = unioda.__version__

extensions = ["myst_parser", "sphinx_copybutton", "examples", "reference"]
# Docstrings put code between single backticks, as Markdown does.
default_role = "literal"
myst_heading_anchors = 4
nitpicky = True
# A value such as "ess" must keep its plain quotes, so that it can be copied.
smartquotes = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"unioda {release}"
html_static_path = ["tools/site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
copybutton_exclude = ".gp, .go"
copybutton_selector = "div:not(.output) > div.highlight pre"
