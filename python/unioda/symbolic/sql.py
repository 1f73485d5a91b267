"""Writes the expression graph of a prediction as one SQL expression."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from unioda.checks import check_choice
from unioda.dates import PATTERNS
from unioda.errors import InputError
from unioda.symbolic import INPUTS, Symbol, in_order
from unioda.symbolic.spellings import TRUTHS
from unioda.symbolic.stages import in_stages

DIALECTS = ("sqlite", "duckdb", "postgres")
MOST_REPEATED = 2_000
"""The most nodes that repeating part of an expression may add to the SQL. Beyond this, the part is
computed once in a subquery. The limit is high because SQL allows a subquery in fewer places than a
plain expression."""
MOST_REPEATED_IN_SUBQUERY = 4
"""The same limit where there is a subquery anyway, so that a further name costs nothing."""
MOST_NAMES = 1_500
"""PostgreSQL allows 1,664 columns in a subquery, and SQLite 2,000."""
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_SIGNS |= {"less": "<", "less_equal": "<="}
_FUNCTIONS = {"absolute": "ABS", "log": "LN", "fmax": "GREATEST", "fmin": "LEAST"}
"""The SQL name of each function whose name in NumPy, which is the key, is different."""
_SQLITE_FUNCTIONS = _FUNCTIONS | {"fmax": "MAX", "fmin": "MIN"}
_NUMBER = "^[[:space:]]*[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)[[:space:]]*$"
"""A regular expression for the text that PostgreSQL can cast to a double. PostgreSQL raises an
error on casting any other text."""


def as_sql(root: Symbol, dialect: str) -> str:
    """Returns the expression graph under `root` as one expression in a `dialect` of SQL. Parts that
    are much repeated or deeply nested are computed first, in a subquery."""
    writer = _SqlWriter(check_choice("dialect", dialect, DIALECTS))
    root = _spelled_out(root)
    stages, result = in_stages(root, writer.node, str, MOST_REPEATED)
    if not stages:
        return result
    shorter = in_stages(root, writer.node, str, MOST_REPEATED_IN_SUBQUERY)
    if sum(map(len, shorter[0])) <= MOST_NAMES:
        stages, result = shorter
    # Without a fence, the planner would put each named value back in every place that uses it.
    fence = " OFFSET 0" if dialect == "postgres" else " LIMIT 1" if dialect == "sqlite" else ""
    steps = []
    for number, stage in enumerate(stages):
        values = ", ".join(f"{value} AS {name}" for name, value in stage.items())
        query = f"*, {values} FROM unioda{number - 1}" if number else values
        steps.append(f"unioda{number} AS (SELECT {query}{fence})")
    return f"(WITH {', '.join(steps)} SELECT {result} FROM unioda{len(stages) - 1})"


def _spelled_out(root: Symbol) -> Symbol:
    """Returns the graph under `root` with each `call` replaced by its formula."""
    copies: dict[Symbol, Symbol] = {}
    for node in in_order(root):
        copy = replace(node, parts=tuple(copies[part] for part in node.parts))
        copies[node] = node.detail[1](copy.parts) if node.operation == "call" else copy
    return copies[root]


@dataclass(frozen=True)
class _SqlWriter:
    """Spells nodes and constants in one dialect of SQL."""

    dialect: str

    def node(self, node: Symbol, parts: list[str]) -> str:
        operation = node.operation
        if operation == "constant":
            return self.constant(node.detail)
        if operation in INPUTS:
            return self.column(operation, *node.detail)
        if operation == "match":
            return self.match(parts[0], node.detail, parts[1:])
        if operation == "cut":
            score = parts[0]
            largest = sys.float_info.max
            # DuckDB and PostgreSQL put NaN above every number, so it passes none of these tests.
            tops = zip([*node.detail, largest], parts[1:], strict=True)
            tests = [f"WHEN {score} <= {self.constant(top)} THEN {value}" for top, value in tops]
            return f"CASE WHEN {score} < {self.constant(-largest)} THEN NULL {' '.join(tests)} END"
        if operation == "is_null":
            return f"({parts[0]} IS NULL)"
        if operation in _SIGNS:
            left, right = parts
            # A long sum has no inner brackets, and is still added from the left.
            if operation in ("add", "subtract") and node.parts[0].operation == "add":
                left = left[1:-1] if left.startswith("(") else left
            return f"({left} {_SIGNS[operation]} {right})"
        if (operation, self.dialect) == ("log2", "postgres"):
            return f"(LN({parts[0]}) / LN(2::float8))"
        functions = _SQLITE_FUNCTIONS if self.dialect == "sqlite" else _FUNCTIONS
        return f"{functions.get(operation, operation.upper())}({', '.join(parts)})"

    def match(self, key: str, keys: Any, values: list[str], otherwise: str = "") -> str:
        pairs = zip(map(self.constant, keys), values, strict=True)
        tests = " ".join(f"WHEN {choice} THEN {value}" for choice, value in pairs)
        return f"CASE {key} {tests}{otherwise and ' ELSE ' + otherwise} END"

    def column(self, operation: str, name: str, detail: Any) -> str:
        # SQLite would read a double-quoted name that matches no column as text.
        column = _quoted(name, "`" if self.dialect == "sqlite" else '"')
        as_text = f"CAST({column} AS TEXT)"
        if operation == "seconds":
            return self.seconds(as_text, zoned=detail)
        codes = list(map(self.constant, detail))
        if operation == "is_blank":
            return f"(COALESCE({as_text}, '') IN ({', '.join(codes)}))"
        value = self.number(column, as_text) if operation == "number" else as_text
        if len(codes) == 1:
            return f"NULLIF({value}, {codes[0]})"
        return self.match(value, detail, ["NULL"] * len(codes), value) if codes else value

    def number(self, column: str, as_text: str) -> str:
        """Returns SQL that reads a column of any type as a double, with null for text that is no
        number. `column` is the quoted name, and `as_text` is SQL that casts the column to text."""
        truth = self.match(f"LOWER({as_text})", TRUTHS, list(map(self.constant, TRUTHS.values())))
        if self.dialect == "duckdb":
            # The test of the type is settled when the query is planned. Without it, DuckDB would
            # turn every number into text, which takes twenty times as long as all the rest.
            truth = f"CASE WHEN TYPEOF({column}) ~ 'VARCHAR|ENUM.*' THEN {truth} END"
            return f"COALESCE(NULLIF(TRY_CAST({column} AS DOUBLE), 'NaN'::DOUBLE), {truth})"
        if self.dialect == "sqlite":
            # A bare cast would turn text that is no number into 0.
            is_number = f"CAST({column} AS NUMERIC) = {column}"
            value = f"CAST({column} AS REAL)"
        else:
            # Only text can be cast to a double from every type, Booleans among them.
            is_number = f"{as_text} ~* '{_NUMBER}'"
            value = f"CAST({as_text} AS float8)"
        return f"CASE WHEN {is_number} THEN {value} ELSE {truth} END"

    def seconds(self, as_text: str, *, zoned: bool) -> str:
        """Returns SQL that reads the text expression `as_text` as a date or time, and gives its
        whole seconds since 1970, or null if the text is not a date or time."""
        # The first 19 characters end at the whole second, before any offset.
        time = as_text if zoned else f"SUBSTR({as_text}, 1, 19)"
        kind = "TIMESTAMPTZ" if zoned else "TIMESTAMP"
        if self.dialect == "sqlite":
            is_time = f"{as_text} GLOB '????-??-??*{':*[-+Z]*' if zoned else ''}'"
            value = f"CAST(STRFTIME('%s', {time}) AS REAL)"
        elif self.dialect == "duckdb":
            is_time = f"REGEXP_MATCHES({as_text}, '{PATTERNS[zoned]}')"
            value = f"FLOOR(EPOCH(TRY_CAST({time} AS {kind})))"
        else:
            is_time = f"{as_text} ~ '{PATTERNS[zoned]}'"
            value = f"FLOOR(DATE_PART('epoch', CAST({time} AS {kind})))"
        return f"CASE WHEN {is_time} THEN {value} END"

    def constant(self, value: Any) -> str:
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value).upper()
        if isinstance(value, str):
            if self.dialect == "postgres" and "\\" in value:
                # This form means the same whatever `standard_conforming_strings` is set to.
                return "E" + _quoted(value.replace("\\", "\\\\"), "'")
            return _quoted(value, "'")
        if isinstance(value, int):
            return str(value)
        if self.dialect == "postgres":
            return f"{value!r}::float8"
        # SQLite reads about one shortest spelling in 6,000 as the neighbouring double.
        digits = f"{value:.17g}" if self.dialect == "sqlite" else repr(value)
        # With an exponent, a number is a double and neither a decimal nor an integer.
        return digits if "e" in digits else f"{digits}e0"


def _quoted(words: str, mark: str) -> str:
    """Puts text or a name between quotation marks, doubling any such mark within it."""
    if "\0" in words:
        raise InputError(f"SQL cannot spell {words!r}, which holds a NUL. Rename it and fit again.")
    return mark + words.replace(mark, 2 * mark) + mark
