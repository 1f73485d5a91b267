"""Writes the reference from the docstrings, with a page for each public name.

The public names are those in `__all__` of `unioda` and `unioda.sklearn`, and every documented class
that they return or hold. A class's page has the attributes that its docstring or those of its bases
list, and the methods that have an example. So a new call or result appears without any edit here.

Code such as `unioda.fit` or `Model` becomes a link to its page, and a call's page links back to the
pages of the guide that name it in that way.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from docutils import nodes
from numpydoc.docscrape import NumpyDocString, Parameter
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

import unioda
import unioda.sklearn

EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (unioda, unioda.sklearn)
    for name in module.__all__
    if name != "__version__"
}
CLASS_NAME = re.compile(r"(?<![\w.`])[A-Z]\w+")
# These methods are public although they have no example. The text stands in for a docstring.
WITHOUT_EXAMPLE = {
    "to_dict": "Returns the result as plain data, under the names of its attributes.",
    "from_dict": "Rebuilds a regression from the result of `to_dict`, of any release.",
}
GROUPS = {
    "analyses": "Cuts, trees and files",
    "regression": "Regression calls",
    "results": "Results",
    "sklearn": "scikit-learn estimators",
}


def is_ours(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).startswith("unioda")


@cache
def sections(item: Any) -> NumpyDocString:
    """Parses a docstring. A method may inherit one, but a class may not."""
    text = item.__doc__ if inspect.isclass(item) else inspect.getdoc(item)
    return NumpyDocString(inspect.cleandoc(text or ""))


def attributes(kind: type) -> list[Parameter]:
    """The attributes that a class and its bases list. Each has the nearest description that gives
    its type, or else the nearest one."""
    entries = [
        entry for base in filter(is_ours, kind.__mro__) for entry in sections(base)["Attributes"]
    ]
    described: dict[str, Parameter] = {}
    for entry in sorted(entries, key=lambda entry: not entry.type):
        for name in entry.name.split(", "):
            described.setdefault(name, entry)
    listed = []
    for entry in entries:
        if names := [name for name in entry.name.split(", ") if described[name] is entry]:
            listed.append(entry._replace(name=", ".join(names)))
    return listed


def methods(kind: type) -> dict[str, Any]:
    """The public methods of a class. For a scikit-learn estimator, that is all of our own."""
    return {
        name: method
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if is_ours(method) and not name.startswith("_")
        if hasattr(kind, "get_params") or name in WITHOUT_EXAMPLE or sections(method)["Examples"]
    }


def types_named(item: Any) -> Iterator[str]:
    """The class names in the types of what a call returns, or of what a class holds and returns."""
    if inspect.isclass(item):
        entries = attributes(item)
        for method in methods(item).values():
            entries += sections(method)["Returns"]
    else:
        entries = sections(item)["Returns"] if inspect.isfunction(item) else []
    for entry in entries:
        yield from CLASS_NAME.findall(entry.type)


def public_names() -> dict[str, Any]:
    """The exported names, and then under their bare names the classes that those lead to."""
    documented = {
        name: kind
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("unioda.")
        for name, kind in vars(module).items()
        if inspect.isclass(kind) and is_ours(kind) and attributes(kind)
    }
    public = dict(EXPORTED)
    waiting = list(public.values())
    while waiting:
        for name in types_named(waiting.pop()):
            if name in documented and documented[name] not in public.values():
                public[name] = documented[name]
                waiting.append(documented[name])
    return public


PUBLIC = public_names()
CLASSES = {item.__name__: name for name, item in PUBLIC.items() if inspect.isclass(item)}


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "   ")


def linked(text: str) -> str:
    """Makes a link of each public class that a type names."""
    return CLASS_NAME.sub(
        lambda name: f":py:class:`~{CLASSES[name[0]]}`" if name[0] in CLASSES else name[0], text
    )


def definitions(heading: str, entries: list[Parameter]) -> Iterator[str]:
    if entries:
        yield f".. rubric:: {heading}\n"
    for entry in entries:
        names = ", ".join(f"``{name}``" for name in entry.name.split(", ") if name)
        yield " : ".join(filter(None, [names, linked(entry.type)]))
        yield indented(entry.desc) + "\n"


def signature(call: Any) -> str:
    """The parameters with their defaults. Their types are left to the docstring."""
    parameters = inspect.signature(call).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare))


def description(item: Any) -> Iterator[str]:
    parts = sections(item)
    yield from [*parts["Summary"], "", *parts["Extended Summary"], ""]
    yield from definitions("Parameters", parts["Parameters"])
    yield from definitions("Returns", parts["Returns"])
    yield from definitions("Raises", parts["Raises"])
    if inspect.isclass(item):
        yield from definitions("Attributes", attributes(item))
    for heading in "Notes", "References", "Examples":
        if parts[heading]:
            yield from [f".. rubric:: {heading}", "", *parts[heading], ""]


def class_entry(name: str, kind: type) -> Iterator[str]:
    yield f".. py:class:: {name}{signature(kind) if hasattr(kind, 'get_params') else ''}\n"
    yield indented(description(kind))
    if name not in EXPORTED:
        yield indented(["", "Other results hold or return this class. It is not imported.", ""])
    for method_name, method in methods(kind).items():
        text = WITHOUT_EXAMPLE.get(method_name) or "\n".join(description(method))
        heading = f".. py:method:: {method_name}{signature(method)}"
        yield indented(["", heading, "", indented([text]), ""])


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n"


def summary(item: Any) -> str:
    """The first sentence of a docstring. A scorer is an object, and has none of its own."""
    if not is_ours(item):
        return f"`{item._score_func.__name__}` as a scorer, for `scoring=`."
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(sections(item)["Summary"]))[0]


def name_page(name: str, item: Any, guide: dict[str, str]) -> Iterator[str]:
    """`guide` has the text of each of the guide's pages, by its name."""
    yield title(short_name(name))
    if links := [f":doc:`/{page}`" for page, text in guide.items() if f"`{name}`" in text]:
        yield f"In the guide: {', '.join(links)}\n"
    if inspect.isclass(item):
        yield from class_entry(name, item)
    elif inspect.isfunction(item):
        yield from [f".. py:function:: {name}{signature(item)}\n", indented(description(item))]
    else:
        yield from [f".. py:data:: {name}\n", indented([summary(item)])]


def group_of(name: str, item: Any) -> str:
    if name.startswith("unioda.sklearn."):
        return "sklearn"
    if inspect.isclass(item):
        return "results"
    is_regression = item.__module__.startswith(("unioda.regression", "unioda.report"))
    return "regression" if is_regression else "analyses"


def group_page(group: str, names: list[str]) -> Iterator[str]:
    yield title(GROUPS[group])
    yield ".. list-table::\n"
    for name in names:
        yield indented([f"* - :py:obj:`~{name}`", f"  - {summary(PUBLIC[name])}"])
    yield "\n.. toctree::\n   :hidden:\n"
    yield indented(f"{group}/{short_name(name)}" for name in names)


def write_reference(app: Sphinx) -> None:
    """Each group has a folder, so that `tree` and `Tree` are two files on every file system."""
    sources = sorted(Path(app.srcdir).glob("*.md"))
    guide = {path.stem: path.read_text("utf-8") for path in sources if path.stem != "index"}
    pages = {}
    for group in GROUPS:
        members = [name for name, item in PUBLIC.items() if group_of(name, item) == group]
        members.sort(key=short_name)
        pages[group] = group_page(group, members)
        for name in members:
            pages[f"{group}/{short_name(name)}"] = name_page(name, PUBLIC[name], guide)
    for page, lines in pages.items():
        path = Path(app.srcdir, "reference", f"{page}.rst")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def link_public_names(app: Sphinx, doctree: nodes.document) -> None:
    for code in list(doctree.findall(nodes.literal)):
        name = CLASSES.get(code.astext(), code.astext())
        if name in PUBLIC and isinstance(code.parent, nodes.paragraph):
            link = pending_xref("", code.deepcopy(), refdomain="py", reftype="obj", reftarget=name)
            code.replace_self(link)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_reference)
    app.connect("doctree-read", link_public_names)
