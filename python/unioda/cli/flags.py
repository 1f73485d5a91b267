"""Rewords a message that names Python's keywords, so that it names the command's flags."""

import re
from collections.abc import Collection

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"{_TEXT}|\[[^\]]*\]|\{{[^}}]*\}}|-?[0-9]+(?:\.[0-9]+)?|True|False|None"
_KEYWORD = re.compile(
    rf"(?<!\w)(?:{_TEXT})"  # The user's own text, which stays as it is.
    rf"|(?P<call>read\(path, )?(?<![\w-])(?P<name>[a-z_]+)=(?P<value>{_VALUE})?(?(call)\))"
    r"|(?<![\w-])(?P<bare>[a-z_]+(?= (?:must|cannot) )|[a-z]+_[a-z_]+\b(?!\())"
)
_SWITCHES = {
    "weighted=False": "--unweighted",
    "labels=False": "--codes",
    "categorical=False": "--ordered",
    "validate=None": "--validate none",
    "adjust=None": "--adjust none",
}
_CALLS = {"ols()": "unioda regress", "fit()": "unioda fit", "oda()": "unioda oda"}


def with_flags(message: str, options: Collection[str]) -> str:
    """`options` are the keywords that the command has flags for."""

    def reword(found: re.Match[str]) -> str:
        name, value = found["name"] or found["bare"], found["value"]
        if switch := _SWITCHES.get(f"{name}={value}"):
            return switch
        if name not in options:
            return found[0]
        flag = f"--{name.replace('_', '-')}"
        return flag if value in (None, "True") else f"{flag} {_argument(value)}"

    for call, command in _CALLS.items():
        message = message.replace(f"use {call}", f"use {command}")
    return _KEYWORD.sub(reword, message)


def _argument(value: str) -> str:
    """A Python literal as it is typed in a shell: {'age': [98, 99]} is age=98,99."""
    parts = re.findall(rf"{_TEXT}|[^\s\[\]{{}}]", value)
    word = "".join(part[1:-1] if len(part) > 1 else part.replace(":", "=") for part in parts)
    return word if re.fullmatch(r"[-\w.,=]+", word) else f'"{word}"'
