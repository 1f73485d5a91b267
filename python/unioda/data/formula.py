"""Parses a model formula into terms. A formula is data: nothing in it is ever run as code."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from unioda.arrays import Floats
from unioda.errors import InputError, nearest

MAX_CHARACTERS = 200_000
MAX_DEPTH = 50
MAX_TERMS = 5_000
MAX_ORDER = 12
MAX_DEGREE = 10
INTERCEPT = "Intercept"
LEARNING = ("center", "scale", "poly", "s")
"""The functions of a formula that compute numbers from the training rows, such as a mean or knots,
and reuse them on new rows."""

_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_QUOTED = "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*{mark}" for mark in "`\"'")
_TOKEN = re.compile(rf"{_QUOTED}|{_NAME}|{_NUMBER}|\*\*|\S")
_SETTINGS = {"C": "ref", "poly": "degree", "s": "df"}
_POWER = 4
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, ":": 3, "**": _POWER}
_ARITHMETIC: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
}
_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "I": np.positive,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "pos": lambda value: np.maximum(value, 0.0),
}


def quote(name: str) -> str:
    """Spells a column's name for a formula, between backticks if it needs them."""
    plain = re.fullmatch(_NAME, name) and name != INTERCEPT
    return name if plain else "`" + name.replace("`", "``") + "`"


@dataclass(frozen=True)
class Expression:
    """A node in the syntax tree of a model formula, such as a column's name, a function call or a
    sum.

    `kind` is column, number, call, group, negate, dot or chain. A chain is operands joined by
    `operators` of one precedence, so that a long sum makes a wide tree and not a deep one.
    """

    kind: str
    word: str = ""
    parts: tuple["Expression", ...] = ()
    operators: tuple[str, ...] = ()
    setting: str | None = None
    """A call's second argument: the baseline of C, the degree of poly or the df of s."""
    learned: tuple[float, ...] = ()
    """The numbers that a call such as `scale(x)` computed from the training rows: what it
    subtracts, what it divides by, and then any spline knots or polynomial recurrence. Other nodes
    have none."""

    @cached_property
    def text(self) -> str:
        """The expression in its standard spelling, which parses back to the same tree."""
        inner = [part.text for part in self.parts]
        match self.kind:
            case "column":
                return quote(self.word)
            case "call" | "group":
                return f"{self.word}({inner[0]}{self._setting_text})"
            case "negate":
                return f"-{inner[0]}"
            case "chain":
                joints = [sign if sign in ("**", ":") else f" {sign} " for sign in self.operators]
                return "".join(map(str.__add__, ["", *joints], inner))
        return self.word

    @property
    def _setting_text(self) -> str:
        if self.setting is None:
            return ""
        if not re.fullmatch(_NUMBER, self.setting):
            return ', ref="' + self.setting.replace('"', '""') + '"'
        return ", " + ("" if self.word == "poly" else f"{_SETTINGS[self.word]}=") + self.setting

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns that the expression uses, in order of appearance."""
        if self.kind == "column":
            return (self.word,)
        return tuple(dict.fromkeys(name for part in self.parts for name in part.variables))

    @cached_property
    def asks_categories(self) -> bool:
        """Whether the expression is a call of `C()`, which makes its argument categorical."""
        return self.kind == "call" and self.word == "C"

    @cached_property
    def has_columns(self) -> bool:
        """Whether the expression is a spline or a polynomial, which can fill several columns."""
        return self.kind == "call" and self.word in ("s", "poly")

    def evaluate(self, numbers: Callable[[str], Floats]) -> Floats:
        """Computes the expression, with `numbers` supplying each column's values by name.

        For a spline or a polynomial this gives the first column.
        """
        if self.kind == "column":
            return numbers(self.word)
        if self.kind == "number":
            return np.asarray(float(self.word))
        value = self.parts[0].evaluate(numbers)
        for sign, part in zip(self.operators, self.parts[1:], strict=True):
            value = _ARITHMETIC[sign](value, part.evaluate(numbers))
        if self.learned:
            return (value - self.learned[0]) / self.learned[1]
        if self.kind == "call":
            return _FUNCTIONS[self.word](value)
        return -value if self.kind == "negate" else value


Product = tuple[Expression, ...]
"""The factors that are multiplied in one term. A main effect has just one."""
_Products = dict[frozenset[str], Product]


@dataclass(frozen=True)
class Formula:
    """A parsed formula: its outcome, and the syntax tree of the right of the `~`."""

    text: str
    response: Expression
    right: Expression

    def expand(self, columns: Sequence[str]) -> tuple[list[Product], bool]:
        """Returns the terms in R's order, and whether there is an intercept.

        A `.` in the formula stands for all of `columns` but the outcome.
        """
        return self._expand(columns) if self.variables is None else self._expansion_without_dot

    @cached_property
    def _expansion_without_dot(self) -> tuple[list[Product], bool]:
        # Parsed formulas are cached, so repeated fits of one formula expand it once.
        return self._expand(())

    def _expand(self, columns: Sequence[str]) -> tuple[list[Product], bool]:
        expansion = _Expansion([name for name in columns if name not in self.response.variables])
        products = expansion.products(self.right)
        if frozenset([self.response.text]) in products:
            raise InputError(
                f"{self.response.text} is on both sides of the formula. Remove it from the right."
            )
        place = {text: index for index, text in enumerate(expansion.seen)}
        terms = [tuple(sorted(term, key=lambda f: place[f.text])) for term in products.values()]
        return sorted(terms, key=len), expansion.intercept

    @cached_property
    def variables(self) -> tuple[str, ...] | None:
        """The columns that the formula names, or None if a `.` asks for all the rest."""
        if _has_dot(self.right):
            return None
        return tuple(dict.fromkeys(self.response.variables + self.right.variables))


def _has_dot(node: Expression) -> bool:
    return node.kind == "dot" or any(map(_has_dot, node.parts))


def parse_formula(text: object) -> Formula:
    """Parses text such as "y ~ a + b", or raises an `InputError` that says what is wrong."""
    if not isinstance(text, str):
        raise InputError(
            f"The formula must be text such as 'y ~ a + b', not {type(text).__name__}. "
            "It comes first, and the data second."
        )
    return _parse_formula(text)


@lru_cache(maxsize=256)
def _parse_formula(text: str) -> Formula:
    parser = _Parser(text)
    if "~" not in parser.tokens[1:]:
        raise InputError(
            f"The formula {text[:80]!r} needs an outcome, a ~ and predictors, as in 'y ~ a + b'."
            + (_SWAPPED if re.fullmatch(r"[^+]+\.[a-z0-9]{2,8}", text) else "")
        )
    response = parser.expression()
    parser.expect("~")
    right = parser.expression()
    parser.expect("")
    if response.kind not in ("column", "call") or response.has_columns or response.setting:
        raise InputError(
            f"The left of ~ must be one outcome, not {response.text[:80]!r}. Put arithmetic "
            "inside I(), and a name with spaces or signs between backticks."
        )
    return Formula(text.strip(), _checked_factor(response), right)


def parse_factor(text: str) -> Expression:
    """Parses one column or function of columns, such as "log(x)", as a saved model spells it."""
    parser = _Parser(text)
    node = parser.expression()
    parser.expect("")
    return _checked_factor(node)


def _checked_factor(node: Expression) -> Expression:
    if not node.variables:
        raise InputError(f"{node.text[:80]} in the formula uses no column.")
    is_outermost = node.asks_categories or node.has_columns
    _check_arithmetic(node.parts[0] if is_outermost else node, may_learn=not is_outermost)
    return node


def _check_arithmetic(node: Expression, *, may_learn: bool) -> None:
    """Refuses anything within a function's argument that is not plain arithmetic.

    A call that learns, such as `center(x)`, is allowed only if `may_learn` is true.
    """
    learns = node.kind == "call" and node.word in LEARNING
    is_term = node.kind == "dot" or node.asks_categories or node.has_columns
    if is_term or ":" in node.operators or (learns and not may_learn):
        raise InputError(
            f"{node.text[:80]!r} cannot stand inside a function. "
            "Use columns, numbers and + - * / ** there."
        )
    if learns and not node.variables:
        raise InputError(f"{node.text[:80]} in the formula uses no column.")
    for part in node.parts:
        _check_arithmetic(part, may_learn=may_learn and not learns)


_SWAPPED = " If that is the file, it follows the formula in Python and precedes it in a command."
_SECOND_ARGUMENTS = 'The second arguments are C(g, ref="a"), poly(x, 2) and s(x, df=4). '
_HINTS = {
    "|": "There are no random effects. ",
    ",": f"Join terms with +. {_SECOND_ARGUMENTS}",
    **dict.fromkeys("<>=", "There are no comparisons: add the result to the data as a column. "),
}


class _Parser:
    """Parses a formula by precedence climbing. Terms and arithmetic share one grammar."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"The formula is longer than {MAX_CHARACTERS:,} characters. "
                "Write . for all the other columns."
            )
        self.tokens = ["**" if token == "^" else token for token in _TOKEN.findall(text)] + [""]
        self.position = 0

    def expression(self, lowest: int = 1, depth: int = 0) -> Expression:
        """Parses and returns the expression that starts at the current token. Parsing stops at the
        first operator whose precedence is below `lowest`. `depth` is the nesting so far, which is
        limited."""
        if depth > MAX_DEPTH:
            raise InputError(f"The formula is nested more than {MAX_DEPTH} deep. Simplify it.")
        node = self._operand(depth)
        while (level := _PRECEDENCE.get(self.tokens[self.position], 0)) >= lowest:
            parts, operators = [node], []
            while _PRECEDENCE.get(self.tokens[self.position]) == level:
                operators.append(self._take())
                parts.append(self.expression(min(level + 1, _POWER), depth + 1))
            node = Expression("chain", parts=tuple(parts), operators=tuple(operators))
        return node

    def _operand(self, depth: int) -> Expression:
        token = self.tokens[self.position]
        if token == "-":
            self._take()
            return Expression("negate", parts=(self.expression(_POWER, depth + 1),))
        if token == "(":
            return self._bracketed("group", "", depth)
        if token == ".":
            return Expression("dot", self._take())
        if re.match(r"\.?[0-9]", token):
            return Expression("number", self._take())
        if len(token) > 1 and token[0] == "`":
            return Expression("column", self._take()[1:-1].replace("``", "`"))
        if not re.match(_NAME, token):
            raise self._unexpected("a column's name")
        self._take()
        if self.tokens[self.position] != "(":
            return Expression("column", token)
        function = {"factor": "C", "as.factor": "C"}.get(token, token.removeprefix("np."))
        if function not in (known := ["C", *_FUNCTIONS, *LEARNING]):
            raise InputError(
                f"Formulas have no function {token!r}. {nearest(token, known)} "
                "A column's name with brackets in it goes between backticks."
            )
        return self._bracketed("call", function, depth)

    def _bracketed(self, kind: str, word: str, depth: int) -> Expression:
        self._take()
        inner = self.expression(depth=depth + 1)
        setting = self._setting(word) if word in _SETTINGS and self._skip(",") else None
        self.expect(")")
        if word == "poly" and setting is None:
            raise InputError(f"poly needs a degree, as in poly({inner.text[:80]}, 2).")
        return Expression(kind, word, (inner,), setting=setting)

    def _setting(self, function: str) -> str:
        """Parses the second argument of `C`, `poly` or `s`, and returns it as text."""
        if self._skip(_SETTINGS[function]):
            self.expect("=")
        sign = "-" if self._skip("-") else ""
        token = self.tokens[self.position]
        if function != "C":
            least = 2 if function == "s" else 1
            if sign + token not in map(str, range(least, MAX_DEGREE + 1)):
                raise InputError(
                    f"The {_SETTINGS[function]} of {function}() must be a whole number from "
                    f"{least} to {MAX_DEGREE}. {_SECOND_ARGUMENTS}"
                )
            return self._take()
        if len(token) > 1 and token[0] in "\"'" and not sign:
            return self._take()[1:-1].replace(token[0] * 2, token[0])
        if re.fullmatch(_NUMBER, token) or token.title() in ("True", "False"):
            return sign + (self._take().title() if token.isalpha() else self._take())
        raise InputError('Give the baseline as a number or in quotes, as in C(g, ref="a").')

    def _skip(self, token: str) -> bool:
        """Moves past the next token if it equals `token`, and returns whether it did."""
        is_next = self.tokens[self.position] == token
        self.position += is_next
        return is_next

    def _take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1]

    def expect(self, token: str) -> None:
        if self.tokens[self.position] != token:
            raise self._unexpected(repr(token) if token else "+ or the end")
        self._take()

    def _unexpected(self, wanted: str) -> InputError:
        token = self.tokens[self.position]
        problem = f"has {token[:40]!r}" if token else "ends"
        before = " ".join(self.tokens[max(0, self.position - 3) : self.position])[-60:]
        where = f"after {before!r}" if before else "at its start"
        hint = _HINTS.get(token, "")
        return InputError(
            f"The formula {problem} {where}, where it needs {wanted}. {hint}"
            "A name with spaces or signs goes between backticks, as in `my column`."
        )


class _Expansion:
    """Expands the right of a formula into terms, by its sums, removals, crossings and powers.

    A `.` stands for the columns in `others`. The work has a budget, so that a formula with a huge
    expansion is refused quickly.
    """

    def __init__(self, others: Sequence[str]) -> None:
        self.others = others
        self.intercept = True
        self.removing = False
        self.seen: dict[str, None] = {}
        self.budget = 100 * MAX_TERMS

    def products(self, node: Expression) -> _Products:
        if node.kind == "dot":
            return self._single([Expression("column", name) for name in self.others])
        if node.kind in ("column", "call"):
            return self._single([_checked_factor(node)])
        if node.kind == "group":
            return self.products(node.parts[0])
        if node.kind != "chain":
            return self._sum([node], [])
        if node.operators[0] in "+-":
            return self._sum(node.parts, node.operators)
        result = self._crossable(node.parts[0])
        for sign, part in zip(node.operators, node.parts[1:], strict=True):
            if sign == "**":
                result = self._power(result, part, node)
                continue
            if sign == "/":
                raise InputError(f"To divide in a formula, write I({node.text[:80]}).")
            other = self._crossable(part)
            crossed = self._cross(result, other)
            result = self._limited(crossed if sign == ":" else result | other | crossed)
        return result

    def _single(self, factors: Sequence[Expression]) -> _Products:
        self._spend(len(factors))
        self.seen.update(dict.fromkeys(factor.text for factor in factors))
        return self._limited({frozenset([factor.text]): (factor,) for factor in factors})

    def _sum(self, parts: Sequence[Expression], operators: Sequence[str]) -> _Products:
        result: _Products = {}
        for sign, part in zip(["+", *operators], parts, strict=True):
            adding = sign == "+"
            while part.kind == "negate":
                adding = not adding
                part = part.parts[0]
            if part.kind == "number":
                if part.word not in ("0", "1"):
                    raise InputError(
                        f"The number {part.word[:40]} cannot be a term. Put arithmetic inside "
                        "I(), and a name that starts with a digit between backticks."
                    )
                self.intercept = (adding != self.removing) == (part.word == "1")
            elif adding:
                result.update(self.products(part))
            else:
                # Within what is removed, removing the intercept puts it back, as in R.
                self.removing = not self.removing
                for key in self.products(part):
                    result.pop(key, None)
                self.removing = not self.removing
        return self._limited(result)

    def _crossable(self, node: Expression) -> _Products:
        if node.kind in ("number", "negate"):
            raise InputError(
                f"{node.text[:40]} cannot be part of an interaction. Put arithmetic inside I()."
            )
        return self.products(node)

    def _power(self, base: _Products, exponent: Expression, node: Expression) -> _Products:
        if len(base) == 1:
            # R and patsy read this as the column itself, which is never what was meant.
            raise InputError(f"For a power of a column, write I({node.text[:80]}).")
        if exponent.text not in map(str, range(1, MAX_ORDER + 1)):
            raise InputError(
                f"In {node.text[:80]}, the power must be a whole number from 1 to {MAX_ORDER}."
            )
        result = base
        for _ in range(int(exponent.word) - 1):
            result = self._limited(result | self._cross(result, base))
        return result

    def _cross(self, left: _Products, right: _Products) -> _Products:
        self._spend(len(left) * len(right))
        result: _Products = {}
        for left_key, first in left.items():
            for right_key, second in right.items():
                if len(key := left_key | right_key) > MAX_ORDER:
                    raise InputError(f"An interaction can join at most {MAX_ORDER} predictors.")
                if key not in result:
                    result[key] = first + tuple(f for f in second if f.text not in left_key)
            self._limited(result)
        return result

    def _spend(self, steps: int) -> None:
        self.budget -= steps
        self._limited({})

    def _limited(self, products: _Products) -> _Products:
        if len(products) > MAX_TERMS or self.budget < 0:
            raise InputError(
                f"The formula expands to more than {MAX_TERMS:,} terms. "
                "Use fewer predictors or interactions."
            )
        return products


def learning_calls(nodes: Iterable[Expression]) -> Iterator[Expression]:
    """Yields the calls within these expressions that learn from the rows, such as `center(x)`."""
    for node in nodes:
        if node.kind == "call" and node.word in LEARNING:
            yield node
        else:
            yield from learning_calls(node.parts)
