"""Brings the content of older saved files up to the present format, one version at a time.

Nothing else in the package knows an older format. A field that was added with a default needs no
step here, since the codec gives it that default. Every figure stays as it was.
"""

import copy
import re
from typing import Any

WEIGHTED_TEST = (
    "This p-value comes from the weighted test of unioda 0.1.0, which is too small where the "
    "weights depend on the outcome. Fit the model again for one that is valid."
)
_TAGGED_LABEL = re.compile(r"(.*) \[code (-?[0-9.]+)\]", re.DOTALL)


def upgraded(saved: Any, version: int) -> Any:
    """Returns the content of a file of this version in the present format. It may alter `saved`."""
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        saved = step(saved)
    return saved


def upgraded_regression(saved: Any) -> Any:
    """Does the same for `Regression.to_dict()`, which had no provenance in release 0.1.0."""
    return saved if "provenance" in saved else _without_tags(saved)


def _from_version_1(saved: Any) -> Any:
    """Version 1, of release 0.1.0, held only models."""
    for side in saved, saved["standard"]:
        side["rule"]["attribute"] = "score"
    if saved["training"]["cases"] is not None:
        saved["sampling"] = {"weights": None}
        if saved["significance"] and saved["objective"] != "return":
            saved["notes"].append(WEIGHTED_TEST)
    return saved | {"kind": "model"}


def _from_version_2(saved: Any) -> Any:
    """Version 2, of release 0.2.0, was a result's `to_dict()`, with the outcome under "scale"."""
    outcome = saved["scale"]
    if saved["kind"] == "rule":
        return saved["rule"] | {"kind": "rule", "outcome": outcome}
    tables = [table for _, table in saved.get("samples") or []]
    for side in filter(None, [saved, saved.get("standard")]):
        side["rule"]["outcome"] = outcome
        tables += filter(None, [side["training"], side["validation"]])
    for table in tables:
        intervals = table.get("intervals")
        table["limits"] = intervals and [[row["lower"], row["upper"]] for row in intervals]
        table["leaves"] = len(saved["rule"]["mapping"]) if saved["kind"] == "tree" else None
    # A model of 0.1.0 has no chances by score, even if 0.2.0 has loaded it and saved it again.
    is_linear = saved["kind"] == "model" and "collinear" in saved["regression"]
    if is_linear and saved.get("chances", {}).get("basis") != "score":
        saved["regression"] = _without_tags(saved["regression"])
    return saved


def _without_tags(regression: Any) -> Any:
    """Release 0.1.0 read the label of a far code as "Refused [code 99]", and it is now "Refused".

    Such a level takes the plain label. The old spelling becomes its code, so it still matches.
    """
    regression = copy.deepcopy(regression)
    spec = regression["spec"]
    for name, levels in spec["factors"].items():
        tags = [tag for level in levels or () if (tag := _TAGGED_LABEL.fullmatch(str(level)))]
        labels = [*(levels or ()), *(tag[1] for tag in tags)]
        for tag in tags:
            # A label that two codes share is told apart as `read` now does it.
            label = tag[1] if labels.count(tag[1]) == 1 else f"{tag[1]} ({tag[2]})"
            spec.setdefault("codes", {}).setdefault(name, list(levels))
            levels[levels.index(tag[0])] = label
            # These two name design columns, such as "school[Refused [code 99]]".
            for key in "collinear", "notes":
                regression[key] = [text.replace(tag[0], label) for text in regression[key]]
    return regression
