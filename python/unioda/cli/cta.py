"""CTA's command files, which are MegaODA's with a few statements more and a few less."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import unioda
from unioda.analyses.tree.result import Tree
from unioda.cli.megaoda import preamble
from unioda.cli.megaoda.inputs import load, locate
from unioda.cli.megaoda.program import (
    NUMBER,
    SPELLINGS,
    Settings,
    Statement,
    number,
    one_word,
    statements,
    whole,
)
from unioda.data.columns import tidy
from unioda.errors import InputError
from unioda.report.analysis import confusion_tables
from unioda.report.blocks import Block, Heading, Paragraph, summary
from unioda.report.tree import family_table, stage_tables

_OWN = ("ENUMERATE", "FORCENODE", "MAXLEVEL", "MINDENOM", "PRUNE", "SKIPNODE")
_MEGAODA_ONLY = ("DEGENERATE", "GEN", "HOLDOUT", "PRIMARY", "SECONDARY", "TABLE")


def is_program(text: str) -> bool:
    """Whether a command file has a statement that only CTA knows."""
    for statement in statements(text):
        keyword = statement.keyword
        if keyword == "QUIT":
            break
        if (
            keyword in (*_OWN, "USEFISHER")
            or (keyword in ("MC", "MCARLO") and "CUTOFF" in statement.words)
            or (keyword == "LOO" and re.fullmatch(f"STABLE|{NUMBER}", statement.text.upper()))
        ):
            return True
    return False


@dataclass(frozen=True)
class TreeSettings(Settings):
    spellings: ClassVar[dict[str, str]] = {
        name: others for name, others in SPELLINGS.items() if name not in _MEGAODA_ONLY
    } | dict.fromkeys(_OWN, "")

    cutoff: float = 0.05
    loo_gate: str | float | None = None
    min_size: int = 1
    depth: int | None = None
    prune: float | None = None
    prune_priors: bool = True
    enumerates: bool = False
    min_classified: int = 0
    forced: tuple[tuple[int, str | None], ...] = ()
    """Nodes with the attribute that each must take, or None for a leaf."""

    def changes(self, keyword: str, statement: Statement) -> dict[str, Any]:
        words = statement.words
        off = words == ["OFF"]
        match keyword:
            case "MCARLO":
                return _monte_carlo(words)
            case "LOO" if words == ["STABLE"]:
                return {"loo_gate": "stable"}
            case "LOO" if words in ([], ["ON"], ["OFF"]):
                return {"loo_gate": None}
            case "LOO":
                return {"loo_gate": _level(one_word(words))}
            case "MINDENOM":
                return {"min_size": max(1, whole(one_word(words)))}
            case "MAXLEVEL":
                return {"depth": None if off else _positive(one_word(words))}
            case "PRUNE":
                levels = [word for word in words if word != "NOPRIORS"]
                level = None if off else _level(one_word(levels))
                return {"prune": level, "prune_priors": levels == words}
            case "ENUMERATE":
                return {"enumerates": not off, "min_classified": 0 if off else _least(words)}
            case "SKIPNODE":
                skipped = ((_positive(word), None) for word in words or [""])
                return {"forced": (*self.forced, *skipped)}
            case "FORCENODE":
                if len(words) != 2:
                    raise InputError("give a node and an attribute, as in FORCENODE 1 V2.")
                node, attribute = words if words[0].isdigit() else words[::-1]
                return {"forced": (*self.forced, (_positive(node), attribute))}
        return super().changes(keyword, statement)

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


def _least(words: list[str]) -> int:
    """ROOT changes nothing, because the root is all that CTA varies."""
    match [word for word in words if word not in ("ROOT", "ON")]:
        case []:
            return 0
        case ["MINOBS", least]:
            return whole(least)
    raise InputError("its only supported options are ROOT and MINOBS with a number.")


def _monte_carlo(words: list[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    remaining = iter(words)
    for option in remaining:
        if option in ("ITER", "ITERATIONS"):
            changes["iterations"] = whole(next(remaining, ""))
        elif option == "CUTOFF":
            changes["cutoff"] = _level(next(remaining, ""))
        elif option == "STOP":
            number(next(remaining, ""))
        else:
            raise InputError(f"its option {option[:40]} is not supported.")
    return changes


@dataclass(frozen=True)
class Result:
    """The tree of one GO."""

    settings: TreeSettings
    excluded: int
    tree: Tree | None = None
    error: str | None = None

    @property
    def attribute(self) -> str:
        return f"The tree of line {self.settings.line}"

    def to_dict(self) -> dict[str, Any]:
        run = {"title": self.settings.title, "line": self.settings.line, "excluded": self.excluded}
        return (self.tree.to_dict() if self.tree else {}) | run | {"error": self.error}

    def blocks(self) -> Iterator[Block]:
        if self.tree is None:
            yield from (Heading(f"{self.attribute} could not run"), Paragraph(self.error or ""))
            return
        heading, *body = summary(self.tree)
        yield from (heading, *preamble(self.settings, self.excluded), *body)
        yield from (*stage_tables(self.tree), *confusion_tables(self.tree), family_table(self.tree))


def carry_out(run: TreeSettings, folder: Path, options: dict[str, Any]) -> Result:
    frame, excluded = load(run, locate(folder, run.source) if run.source else None)
    outcome = run.outcome or ""
    attributes = [name for name in run.expand(run.attributes) if name not in (outcome, run.weight)]
    classes, forced = frame[outcome].drop_nulls().unique().sort().to_list(), dict(run.forced)
    rules = {
        "loo": run.loo_gate,
        "prune": run.prune,
        "prune_priors": run.prune_priors,
        "enumerate": run.enumerates,
        "min_classified": run.min_classified,
        "force": {node: name for node, name in forced.items() if name is not None},
        "skip": [node for node, name in forced.items() if name is None],
        "direction": "any" if run.direction is None else list(map(tidy, run.direction)),
    } | ({"iterations": run.iterations} if run.iterations else {})
    try:
        tree = unioda.tree(
            frame,
            outcome,
            attributes,
            search="cta",
            search_options=rules,
            depth=run.depth,
            alpha=run.cutoff,
            min_size=run.min_size,
            categorical=[name for name in attributes if name in run.expand(run.categorical)],
            objective="ess" if run.priors else "accuracy",
            # A value such as 99 is real here: only MISSING makes a code missing.
            levels=classes if len(classes) > 1 else None,
            missing={name: [] for name in attributes},
            weights=run.weight,
            seed=run.seed,
            **options,
        )
    except InputError as error:
        return Result(run, excluded, error=str(error))
    return Result(run, excluded, tree)
