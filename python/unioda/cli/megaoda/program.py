"""Parses a MegaODA command file into the settings in force at each GO."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from unioda.errors import InputError, nearest

MAX_VARIABLES = 10_000
DEFAULT_ITERATIONS = 25_000
NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[Ee][-+]?[0-9]{1,2})?"

SPELLINGS = {
    "ATTRIBUTE": "ATTR ATTRIBUTES",
    "CATEGORICAL": "CAT",
    "DEGENERATE": "DEGEN",
    "DIRECTION": "DIR DIRECTIONAL",
    "EXCLUDE": "EX EXCL",
    "GEN": "GROUP",
    "HOLDOUT": "HOLD",
    "INCLUDE": "IN INCL",
    "MCARLO": "MC",
    "MISSING": "MIS MISS",
    "PRIMARY": "PRI",
    "SECONDARY": "SEC",
    "TABLE": "FREE",
    "WEIGHT": "RET RETURN",
    **dict.fromkeys(
        ("CLASS", "DATA", "GO", "LOO", "OPEN", "OUTPUT", "PRIORS", "QUIT", "RESET", "SEED"), ""
    ),
    **dict.fromkeys(("TITLE", "VARS"), ""),
}
_TIE_RULES = {"PRIMARY": "MAXSENS", "SECONDARY": "SAMPLEREP"}


class Statement(NamedTuple):
    line: int
    keyword: str
    text: str

    @property
    def words(self) -> list[str]:
        return self.text.upper().replace(",", " ").split()


class Filter(NamedTuple):
    keeps: bool
    variable: str
    operator: str
    value: float


Selection = tuple[str, ...] | bool
"""Variables as written, ranges and all; or true or false for every one."""


@dataclass(frozen=True)
class Settings:
    """What MegaODA's statements have set. A program with other statements is a subclass."""

    spellings: ClassVar[dict[str, str]] = SPELLINGS
    """Each statement's full name, and its other names."""

    line: int = 0
    """Where the GO stands."""
    title: str = ""
    source: str | None = None
    inline: Statement | None = None
    output: str | None = None
    append: bool = False
    variables: tuple[str, ...] = ()
    outcome: str | None = None
    attributes: tuple[str, ...] = ()
    categorical: Selection = False
    degenerate: Selection | None = None
    direction: tuple[float, ...] | None = None
    weight: str | None = None
    missing: tuple[tuple[tuple[str, ...], float], ...] = ()
    """Each list of variables, with a code that is missing in them."""
    filters: tuple[Filter, ...] = ()
    priors: bool = True
    iterations: int = 0
    stops_early: bool = False
    sidak: int | None = None
    seed: int = 0
    loo: bool = False
    holdout: str | None = None
    samples: str | None = None
    table: tuple[int, ...] | None = None

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.variables)}

    @cached_property
    def _expanded(self) -> dict[Selection, dict[str, None]]:
        """Each list is expanded once, although every attribute is looked up in it."""
        return {}

    def known(self, name: str) -> str:
        if name not in self.places:
            raise InputError(f"{name} is not in VARS. {nearest(name, self.variables)}".strip())
        return name

    def expand(self, selection: Selection) -> Collection[str]:
        """The variables of a list, in which `a TO b` is those from a to b in VARS."""
        if isinstance(selection, bool) or selection == ("ALL",):
            return self.places if selection else ()
        if selection not in self._expanded:
            result: dict[str, None] = {}
            for first, last in _ranges(selection):
                start, end = (self.places[self.known(name)] for name in (first, last))
                if end < start:
                    raise InputError(f"{first} comes after {last} in VARS.")
                result.update(dict.fromkeys(self.variables[start : end + 1]))
            self._expanded[selection] = result
        return self._expanded[selection]

    def changes(self, keyword: str, statement: Statement) -> dict[str, Any]:
        """The fields that a statement sets. `keyword` is its full name."""
        return _changes(keyword, statement, self)

    def check(self) -> None:
        """Refuses a GO that lacks something, or names an unknown variable."""
        _check(self)


Program = TypeVar("Program", bound=Settings)


def parse_program(text: str, program: type[Program]) -> list[Program]:
    """Checks every statement, so that a bad one is refused before anything runs."""
    settings, runs, spellings = program(), [], program.spellings
    keywords = {word: full for full, rest in spellings.items() for word in (full, *rest.split())}
    for statement in statements(text):
        keyword = keywords.get(statement.keyword)
        if keyword == "QUIT":
            break
        try:
            if keyword is None:
                raise InputError(f"this is not supported. {nearest(statement.keyword, spellings)}")
            if keyword in ("GO", "RESET") and statement.text:
                raise InputError(f"a ; is missing before {statement.words[:1]}.")
            if keyword == "GO":
                runs.append(replace(settings, line=statement.line))
                runs[-1].check()
            elif keyword == "RESET":
                settings = program(output=settings.output, append=settings.append)
            else:
                settings = replace(settings, **settings.changes(keyword, statement))
        except InputError as error:
            raise InputError(f"line {statement.line}, {statement.keyword[:40]}: {error}") from None
    if not runs:
        raise InputError("there is no GO statement, so nothing would run.")
    return runs


def statements(text: str) -> Iterator[Statement]:
    pieces = iter(re.sub("\r\n?", "\n", text).split(";"))
    line = 1
    for piece in pieces:
        if piece.strip().upper() == "DATA":
            piece += " " + next(pieces, "")
        if found := re.search(r"[A-Za-z]+|\S+", piece):
            start = line + piece.count("\n", 0, found.start())
            keyword, rest = found[0].upper(), piece[found.end() :]
            yield Statement(start, keyword, rest.rstrip() if keyword == "DATA" else rest.strip())
        line += piece.count("\n")


def _changes(keyword: str, statement: Statement, settings: Settings) -> dict[str, Any]:
    words, text = statement.words, statement.text
    off = words == ["OFF"]
    match keyword:
        case "OPEN":
            return {"source": None if words == ["DATA"] else _file_name(text)}
        case "OUTPUT":
            append = len(words) > 1 and text.upper().endswith(" APPEND")
            return {
                "output": _file_name(text[: -len("APPEND")] if append else text),
                "append": append,
            }
        case "HOLDOUT":
            return {"holdout": None if off else _file_name(text)}
        case "DATA":
            if not (end := re.search(r"\bEND(\s+DATA)?\Z", text, re.IGNORECASE)):
                raise InputError("the rows must be followed by END;")
            return {"source": None, "inline": statement._replace(text=text[: end.start()])}
        case "TITLE":
            return {"title": " ".join(text.split())}
        case "VARS":
            return {"variables": _declare(words)}
        case "CLASS":
            return {"outcome": one_word(words)}
        case "WEIGHT" | "GEN":
            return {
                "weight" if keyword == "WEIGHT" else "samples": None if off else one_word(words)
            }
        case "ATTRIBUTE":
            return {"attributes": tuple(words)}
        case "CATEGORICAL" | "DEGENERATE":
            switch = words in ([], ["ON"], ["OFF"])
            return {keyword.lower(): not off if switch else tuple(words)}
        case "PRIORS" | "LOO":
            if words not in ([], ["ON"], ["OFF"]):
                raise InputError(f"{text[:40]!r} is not supported. Write ON, OFF or nothing.")
            return {keyword.lower(): not off}
        case "DIRECTION":
            return {"direction": None if off else _direction(text)}
        case "MISSING":
            return {"missing": () if off else (*settings.missing, *_missing(text))}
        case "EXCLUDE" | "INCLUDE":
            return {"filters": _filters(keyword == "INCLUDE", text, settings.filters)}
        case "MCARLO":
            return _monte_carlo(["ITER", "0"] if off else words)
        case "SEED":
            return {"seed": 0 if words == ["TIME"] else whole(one_word(words))}
        case "TABLE":
            if not off and len(words) not in (1, 2):
                raise InputError("give the number of rows, and of columns if that differs.")
            return {"table": None if off else (whole(words[0]), whole(words[-1]))}
    if words not in ([_TIE_RULES[keyword]], ["DEFAULT"]):
        raise InputError(f"{text[:40]!r} is not supported. Only {_TIE_RULES[keyword]} is.")
    return {}


def _check(settings: Settings) -> None:
    if settings.source is None and settings.inline is None:
        raise InputError("there is no data. Add OPEN with a file, or DATA ... END.")
    if settings.table:
        if settings.outcome not in ("ROW", "COL", "COLUMN"):
            raise InputError("a TABLE needs CLASS ROW or CLASS COL.")
        if settings.weight or settings.missing or settings.filters or settings.samples:
            raise InputError("a TABLE takes no WEIGHT, MISSING, EXCLUDE, INCLUDE or GEN.")
        return
    if not (settings.variables and settings.outcome and settings.attributes):
        raise InputError("VARS, CLASS and ATTRIBUTE must all come before it.")
    named = (settings.outcome, settings.weight, settings.samples)
    for name in (*filter(None, named), *(rule.variable for rule in settings.filters)):
        settings.known(name)
    coded = (names for names, _ in settings.missing)
    lists = (settings.attributes, settings.categorical, settings.degenerate, *coded)
    for selection in lists:
        settings.expand(selection or False)


def one_word(words: list[str]) -> str:
    if len(words) != 1:
        raise InputError(f"it takes one value, not {len(words)}. Is a ; missing?")
    return words[0]


def whole(word: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word):
        raise InputError(f"{word[:40]!r} is not a whole number.")
    return int(word)


def number(word: str) -> float:
    if not re.fullmatch(NUMBER, word):
        raise InputError(f"{word[:40]!r} is not a number.")
    return float(word)


def _file_name(text: str) -> str:
    name = text.strip().strip("\"'")
    if not name or not name.isprintable():
        raise InputError("it takes one file's name. Is a ; missing?")
    return name


def _ranges(words: tuple[str, ...] | list[str]) -> Iterator[tuple[str, str]]:
    place = 0
    while place < len(words):
        length = 3 if place + 2 < len(words) and words[place + 1] == "TO" else 1
        if "TO" in (words[place], words[place + length - 1]):
            raise InputError("TO needs a variable on each side.")
        yield words[place], words[place + length - 1]
        place += length


def _declare(words: list[str]) -> tuple[str, ...]:
    names: list[str] = []
    for first, last in _ranges(words):
        if first == last:
            names.append(first)
            continue
        stem, last_stem = first.rstrip("0123456789"), last.rstrip("0123456789")
        low, high = first[len(stem) :], last[len(stem) :]
        if stem != last_stem or not (low and high) or whole(high) < whole(low):
            raise InputError(f"{first[:40]} TO {last[:40]} is not a range like V1 TO V9.")
        if len(names) + int(high) - int(low) >= MAX_VARIABLES:
            raise InputError(f"the limit is {MAX_VARIABLES:,} variables.")
        names += [f"{stem}{place:0{len(low)}}" for place in range(int(low), int(high) + 1)]
    if len(set(names)) < len(names):
        raise InputError("a name is given twice.")
    return tuple(names)


def _direction(text: str) -> tuple[float, ...]:
    found = re.fullmatch(r"(<|>|LT|GT)(.+)", text.upper().replace(",", " "), re.DOTALL)
    if not found:
        raise InputError("write < or > and then every class, as in DIRECTION < 1 2 3.")
    classes = tuple(map(number, found[2].split()))
    return classes if found[1] in ("<", "LT") else classes[::-1]


def _missing(text: str) -> Iterator[tuple[tuple[str, ...], float]]:
    *groups, tail = text.upper().split(")")
    if tail.strip() or not groups:
        raise InputError("write variables and a code in brackets, as in MISSING ALL (-9).")
    for group in groups:
        listed, _, code = group.partition("(")
        if not (variables := tuple(listed.replace(",", " ").split())):
            raise InputError("name the variables, or ALL, before the code.")
        yield variables, number(code.strip())


def _filters(keeps: bool, text: str, earlier: tuple[Filter, ...]) -> tuple[Filter, ...]:
    if text.upper() == "OFF":
        return tuple(rule for rule in earlier if rule.keeps != keeps)
    found = re.fullmatch(rf"([^\s<>=]+)\s*(<>|<=|>=|<|>|=)\s*({NUMBER})", text.upper())
    if not found:
        raise InputError("only one condition is supported in a statement, as in V2 >= 50.")
    if keeps and any(rule.keeps for rule in earlier):
        raise InputError("only one can be in force. Use EXCLUDE for further conditions.")
    return (*earlier, Filter(keeps, found[1], found[2], float(found[3])))


def _monte_carlo(words: list[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {
        "iterations": DEFAULT_ITERATIONS,
        "sidak": None,
        "stops_early": False,
    }
    remaining = iter(words)
    for option in remaining:
        if option in ("ITER", "ITERATIONS"):
            changes["iterations"] = whole(next(remaining, ""))
        elif option == "SIDAK":
            changes["sidak"] = max(1, whole(next(remaining, "")))
        elif option in ("TARGET", "STOP", "STOPUP", "SECONDS"):
            number(next(remaining, ""))
            changes["stops_early"] = True
        else:
            raise InputError(f"its option {option[:40]} is not supported.")
    return changes
