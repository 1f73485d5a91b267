"""Parses CTA's command files, which are MegaODA's with a few statements more and a few less."""

import re
from dataclasses import dataclass
from typing import ClassVar

from unioda.cli.megaoda import program
from unioda.cli.megaoda.program import Settings, Statement, number, one_word, whole
from unioda.errors import InputError

_CTA_ONLY = ("ENUMERATE", "FORCENODE", "MAXLEVEL", "MINDENOM", "PRUNE", "SKIPNODE")
_MEGAODA_ONLY = ("DEGENERATE", "GEN", "HOLDOUT", "PRIMARY", "SECONDARY", "TABLE")


def is_cta(statement: Statement) -> bool:
    """Whether a statement is one that CTA knows and MegaODA does not."""
    if statement.keyword == "LOO":
        return bool(re.fullmatch(f"STABLE|{program.NUMBER}", statement.text.upper()))
    if statement.keyword in ("MC", "MCARLO"):
        return "CUTOFF" in statement.words
    return statement.keyword in (*_CTA_ONLY, "USEFISHER")


@dataclass
class CtaSettings(Settings):
    """What the statements of a CTA command file have set so far."""

    keywords: ClassVar[list[str]] = [
        name for name in (*Settings.keywords, *_CTA_ONLY) if name not in _MEGAODA_ONLY
    ]

    cutoff: float = 0.05
    """The p-value that a split must reach."""
    loo_gate: str | float | None = None
    """The leave-one-out condition for admitting a split: "stable" if its accuracy must hold, a
    number for the p-value that it must reach, or None for no condition."""
    min_size: int = 1
    depth: int | None = None
    prune: float | None = None
    prune_priors: bool = True
    enumerates: bool = False
    min_classified: int = 0
    forced: tuple[tuple[int, str | None], ...] = ()
    """The FORCENODE and SKIPNODE statements, as pairs of a node's number and the name of the
    attribute that it must split on. None in place of the name makes the node a leaf."""

    def apply(self, keyword: str, statement: Statement) -> None:
        words = statement.words
        off = words == ["OFF"]
        match keyword:
            case "MCARLO":
                values = program.monte_carlo(words, CUTOFF=_level, STOP=number)
                self.iterations = values.get("ITER", self.iterations)
                self.cutoff = values.get("CUTOFF", self.cutoff)
            case "LOO" if words == ["STABLE"]:
                self.loo_gate = "stable"
            case "LOO":
                self.loo_gate = None if words in program.SWITCH else _level(one_word(words))
            case "MINDENOM":
                self.min_size = max(1, whole(one_word(words)))
            case "MAXLEVEL":
                self.depth = None if off else _positive(one_word(words))
            case "PRUNE":
                levels = [word for word in words if word != "NOPRIORS"]
                self.prune = None if off else _level(one_word(levels))
                self.prune_priors = levels == words
            case "ENUMERATE":
                self.enumerates = not off
                self.min_classified = 0 if off else _min_classified(words)
            case "SKIPNODE":
                self.forced += tuple((_positive(word), None) for word in words or [""])
            case "FORCENODE":
                if len(words) != 2:
                    raise InputError("give a node and an attribute, as in FORCENODE 1 V2.")
                node, attribute = words if words[0].isdigit() else words[::-1]
                self.forced += ((_positive(node), attribute),)
            case _:
                super().apply(keyword, statement)

    def check(self) -> None:
        super().check()
        if self.enumerates and self.prune is None:
            raise InputError("ENUMERATE needs PRUNE. Add PRUNE 0.05, for example.")
        for _, attribute in self.forced:
            if attribute is not None and attribute not in self.expand(self.attributes):
                raise InputError(f"FORCENODE names {attribute}, which is not in ATTRIBUTE.")


def _positive(word: str) -> int:
    if not whole(word):
        raise InputError("it counts from 1, which is the root.")
    return int(word)


def _level(word: str) -> float:
    if not 0 < number(word) < 1:
        raise InputError(f"{word[:40]} is not a level between 0 and 1.")
    return float(word)


def _min_classified(words: list[str]) -> int:
    """The fewest cases that a tree must classify, from the options of an ENUMERATE statement."""
    # ROOT changes nothing, because the root is all that CTA varies.
    match [word for word in words if word not in ("ROOT", "ON")]:
        case []:
            return 0
        case ["MINOBS", least]:
            return whole(least)
    raise InputError("its only supported options are ROOT and MINOBS with a number.")
