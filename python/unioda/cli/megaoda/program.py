"""Parses a MegaODA command file into the settings in force at each GO.

A command file is a list of statements, each ending in a semicolon. Most change a setting, and GO
runs an analysis with the settings so far. docs/megaoda.md lists the statements.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from unioda.errors import InputError, nearest

MAX_VARIABLES = 10_000
DEFAULT_ITERATIONS = 25_000
NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[Ee][-+]?[0-9]{1,2})?"

ALIASES = {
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
}
"""Maps a statement's full name to its abbreviations and synonyms, which are separated by spaces."""
_FULL_NAMES = {alias: name for name, aliases in ALIASES.items() for alias in aliases.split()}
_WITHOUT_ALIAS = "CLASS DATA GO LOO OPEN OUTPUT PRIORS QUIT RESET SEED TITLE VARS"
SWITCH: tuple[list[str], ...] = ([], ["ON"], ["OFF"])
"""The lists of words that may follow a statement that turns something on or off: none, ON or
OFF."""
_TIE_RULES = {"PRIMARY": "MAXSENS", "SECONDARY": "SAMPLEREP"}
"""Maps PRIMARY and SECONDARY, the statements that say how ties between rules are broken, to the
only value that each supports besides DEFAULT."""


class Statement(NamedTuple):
    """One statement of a command file: its line, its first word, and the text after that."""

    line: int
    keyword: str
    text: str

    @property
    def words(self) -> list[str]:
        return self.text.upper().replace(",", " ").split()


class RowFilter(NamedTuple):
    """The condition of an INCLUDE statement, which keeps the rows that meet it, or an EXCLUDE."""

    keeps: bool
    variable: str
    operator: str
    value: float


VariableList = tuple[str, ...] | bool
"""A list of variables as written in a statement, word by word, with any ranges such as V1 TO V9.
True means all the variables, and False none."""


@dataclass
class Settings:
    """What the statements of a MegaODA command file have set so far. Each GO takes a copy."""

    keywords: ClassVar[list[str]] = [*ALIASES, *_WITHOUT_ALIAS.split()]
    """The full name of each statement that is supported."""

    line: int = 0
    """The line of the GO statement."""
    title: str = ""
    source: str | None = None
    """The name of the data file."""
    inline: Statement | None = None
    """The DATA statement that holds the rows, if they are in the command file."""
    output: str | None = None
    append: bool = False
    variables: tuple[str, ...] = ()
    outcome: str | None = None
    attributes: tuple[str, ...] = ()
    categorical: VariableList = False
    degenerate: VariableList | None = None
    direction: tuple[float, ...] | None = None
    weight: str | None = None
    missing: tuple[tuple[tuple[str, ...], float], ...] = ()
    """The MISSING statements, as pairs of a list of variables and a value that means missing in
    those variables."""
    filters: tuple[RowFilter, ...] = ()
    priors: bool = True
    iterations: int = 0
    stops_early: bool = False
    """Whether MCARLO has an option that would end MegaODA's test early."""
    sidak: int | None = None
    """The number of tests for which a Sidak adjustment is asked."""
    seed: int = 0
    loo: bool = False
    holdout: str | None = None
    samples: str | None = None
    table: tuple[int, ...] | None = None
    """The numbers of rows and columns, if the data is a table of counts."""

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.variables)}

    @cached_property
    def _expanded(self) -> dict[VariableList, dict[str, None]]:
        """A cache of the results of `expand`, kept because a list of variables is looked up again
        for every attribute."""
        return {}

    def place(self, name: str) -> int:
        """The position of a variable in VARS. An unknown one is refused."""
        if name not in self._places:
            raise InputError(f"{name} is not in VARS. {nearest(name, self.variables)}".strip())
        return self._places[name]

    def expand(self, listed: VariableList) -> Collection[str]:
        """Returns the names of the variables in a statement's list, where `a TO b` stands for those
        from a to b in the order of VARS."""
        if isinstance(listed, bool) or listed == ("ALL",):
            return self._places if listed else ()
        if listed not in self._expanded:
            names = self._expanded[listed] = {}
            for first, last in _ranges(listed):
                if self.place(first) > self.place(last):
                    raise InputError(f"{first} comes after {last} in VARS.")
                names |= dict.fromkeys(self.variables[self.place(first) : self.place(last) + 1])
        return self._expanded[listed]

    def apply(self, keyword: str, statement: Statement) -> None:
        """Changes the settings as a statement says. `keyword` is the statement's full name."""
        words = statement.words
        text = statement.text
        off = words == ["OFF"]
        match keyword:
            case "OPEN":
                self.source = None if words == ["DATA"] else _file_name(text)
            case "OUTPUT":
                self.append = len(words) > 1 and text.upper().endswith(" APPEND")
                self.output = _file_name(text[: -len("APPEND")] if self.append else text)
            case "HOLDOUT":
                self.holdout = None if off else _file_name(text)
            case "DATA":
                if not (end := re.search(r"\bEND(\s+DATA)?\Z", text, re.IGNORECASE)):
                    raise InputError("the rows must be followed by END;")
                self.source = None
                self.inline = statement._replace(text=text[: end.start()])
            case "TITLE":
                self.title = " ".join(text.split())
            case "VARS":
                self.variables = _declared_variables(words)
            case "CLASS":
                self.outcome = one_word(words)
            case "WEIGHT":
                self.weight = None if off else one_word(words)
            case "GEN":
                self.samples = None if off else one_word(words)
            case "ATTRIBUTE":
                self.attributes = tuple(words)
            case "CATEGORICAL" | "DEGENERATE":
                setattr(self, keyword.lower(), not off if words in SWITCH else tuple(words))
            case "PRIORS" | "LOO":
                if words not in SWITCH:
                    raise InputError(f"{text[:40]!r} is not supported. Write ON, OFF or nothing.")
                setattr(self, keyword.lower(), not off)
            case "DIRECTION":
                self.direction = None if off else _direction(text)
            case "MISSING":
                self.missing = () if off else (*self.missing, *_missing(text))
            case "EXCLUDE" | "INCLUDE":
                self.filters = _filters(keyword == "INCLUDE", text, self.filters)
            case "MCARLO":
                stops = dict.fromkeys(("TARGET", "STOP", "STOPUP", "SECONDS"), number)
                values = monte_carlo(["ITER", "0"] if off else words, SIDAK=whole, **stops)
                self.iterations = values.get("ITER", DEFAULT_ITERATIONS)
                self.sidak = max(1, values["SIDAK"]) if "SIDAK" in values else None
                self.stops_early = bool(stops.keys() & values)
            case "SEED":
                self.seed = 0 if words == ["TIME"] else whole(one_word(words))
            case "TABLE":
                if not off and len(words) not in (1, 2):
                    raise InputError("give the number of rows, and of columns if that differs.")
                self.table = None if off else (whole(words[0]), whole(words[-1]))
            case _ if words not in ([_TIE_RULES[keyword]], ["DEFAULT"]):
                raise InputError(f"{text[:40]!r} is not supported. Only {_TIE_RULES[keyword]} is.")

    def check(self) -> None:
        """Refuses the settings of a GO if they lack something, or name an unknown variable."""
        if self.source is None and self.inline is None:
            raise InputError("there is no data. Add OPEN with a file, or DATA ... END.")
        if self.table:
            if self.outcome not in ("ROW", "COL", "COLUMN"):
                raise InputError("a TABLE needs CLASS ROW or CLASS COL.")
            if self.weight or self.missing or self.filters or self.samples:
                raise InputError("a TABLE takes no WEIGHT, MISSING, EXCLUDE, INCLUDE or GEN.")
            return
        if not (self.variables and self.outcome and self.attributes):
            raise InputError("VARS, CLASS and ATTRIBUTE must all come before it.")
        filtered = (condition.variable for condition in self.filters)
        for name in filter(None, (self.outcome, self.weight, self.samples, *filtered)):
            self.place(name)
        coded = (names for names, _ in self.missing)
        for listed in (self.attributes, self.categorical, self.degenerate or False, *coded):
            self.expand(listed)


def parse_program(text: str, dialect: type[Settings]) -> list[Settings]:
    """The settings at each GO of a command file. A bad statement is refused before any runs.

    `dialect` is `Settings` for MegaODA's statements, or its subclass for CTA's.
    """
    settings = dialect()
    runs = []
    for statement in statements(text):
        keyword = _FULL_NAMES.get(statement.keyword, statement.keyword)
        try:
            if keyword not in dialect.keywords:
                hint = nearest(statement.keyword, dialect.keywords)
                raise InputError(f"this is not supported. {hint}")
            if keyword in ("GO", "RESET") and statement.text:
                raise InputError(f"a ; is missing before {statement.words[:1]}.")
            if keyword == "GO":
                runs.append(replace(settings, line=statement.line))
                runs[-1].check()
            elif keyword == "RESET":
                settings = dialect(output=settings.output, append=settings.append)
            else:
                settings.apply(keyword, statement)
        except InputError as error:
            raise InputError(f"line {statement.line}, {statement.keyword[:40]}: {error}") from None
    if not runs:
        raise InputError("there is no GO statement, so nothing would run.")
    return runs


def statements(text: str) -> Iterator[Statement]:
    """The statements of a command file, up to QUIT. `DATA;` is joined to the rows after it."""
    pieces = iter(re.sub("\r\n?", "\n", text).split(";"))
    line = 1
    for piece in pieces:
        if piece.strip().upper() == "DATA":
            piece += " " + next(pieces, "")
        if first_word := re.search(r"[A-Za-z]+|\S+", piece):
            keyword = first_word[0].upper()
            if keyword == "QUIT":
                return
            start = line + piece.count("\n", 0, first_word.start())
            rest = piece[first_word.end() :]
            yield Statement(start, keyword, rest.rstrip() if keyword == "DATA" else rest.strip())
        line += piece.count("\n")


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


def _ranges(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the first and the last name of each range `a TO b` in a list of words. A name by
    itself is yielded as a range from itself to itself."""
    place = 0
    while place < len(words):
        length = 3 if place + 2 < len(words) and words[place + 1] == "TO" else 1
        if "TO" in (words[place], words[place + length - 1]):
            raise InputError("TO needs a variable on each side.")
        yield words[place], words[place + length - 1]
        place += length


def _declared_variables(words: list[str]) -> tuple[str, ...]:
    """The names that a VARS statement declares, where V1 TO V3 stands for V1, V2 and V3."""
    names: list[str] = []
    for first, last in _ranges(words):
        if first == last:
            names.append(first)
            continue
        stem = first.rstrip("0123456789")
        low, high = (name[len(stem) :] for name in (first, last))
        if stem != last.rstrip("0123456789") or not (low and high) or whole(high) < whole(low):
            raise InputError(f"{first[:40]} TO {last[:40]} is not a range like V1 TO V9.")
        if len(names) + int(high) - int(low) >= MAX_VARIABLES:
            raise InputError(f"the limit is {MAX_VARIABLES:,} variables.")
        names += [f"{stem}{place:0{len(low)}}" for place in range(int(low), int(high) + 1)]
    if len(set(names)) < len(names):
        raise InputError("a name is given twice.")
    return tuple(names)


def _direction(text: str) -> tuple[float, ...]:
    """The classes of a DIRECTION statement, in their order as the attribute rises."""
    parts = re.fullmatch(r"(<|>|LT|GT)(.+)", text.upper().replace(",", " "), re.DOTALL)
    if not parts:
        raise InputError("write < or > and then every class, as in DIRECTION < 1 2 3.")
    classes = tuple(map(number, parts[2].split()))
    return classes if parts[1] in ("<", "LT") else classes[::-1]


def _missing(text: str) -> Iterator[tuple[tuple[str, ...], float]]:
    """Each list of variables in a MISSING statement, with the code that follows it."""
    *groups, tail = text.upper().split(")")
    if tail.strip() or not groups:
        raise InputError("write variables and a code in brackets, as in MISSING ALL (-9).")
    for group in groups:
        listed, _, code = group.partition("(")
        if not (variables := tuple(listed.replace(",", " ").split())):
            raise InputError("name the variables, or ALL, before the code.")
        yield variables, number(code.strip())


def _filters(keeps: bool, text: str, earlier: tuple[RowFilter, ...]) -> tuple[RowFilter, ...]:
    """The filters in force after an INCLUDE statement (if `keeps`) or an EXCLUDE statement."""
    if text.upper() == "OFF":
        return tuple(rule for rule in earlier if rule.keeps != keeps)
    parts = re.fullmatch(rf"([^\s<>=]+)\s*(<>|<=|>=|<|>|=)\s*({NUMBER})", text.upper())
    if not parts:
        raise InputError("only one condition is supported in a statement, as in V2 >= 50.")
    if keeps and any(rule.keeps for rule in earlier):
        raise InputError("only one can be in force. Use EXCLUDE for further conditions.")
    return (*earlier, RowFilter(keeps, parts[1], parts[2], float(parts[3])))


def monte_carlo(words: list[str], **readers: Callable[[str], float]) -> dict[str, Any]:
    """The options of an MCARLO statement with their values.

    ITER is always allowed. `readers` has the function that reads the value of each other option.
    """
    readers["ITER"] = whole
    values = {}
    for word, value in zip(words[::2], [*words[1::2], ""], strict=False):
        name = "ITER" if word == "ITERATIONS" else word
        if name not in readers:
            raise InputError(f"its option {name[:40]} is not supported.")
        values[name] = readers[name](value)
    return values
