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
    """Converts `saved`, the content of a file in the format numbered `version`, to the present
    format, and returns the result. `saved` may be changed in place."""
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        saved = step(saved)
    return saved


def upgraded_regression(saved: Any) -> Any:
    """Converts the result of `Regression.to_dict()` from any release to the present form. Only that
    of release 0.1.0, which is recognised by having no "provenance", needs a change."""
    return saved if "provenance" in saved else _without_tags(saved)


def _from_version_1(saved: Any) -> Any:
    """Converts the content of a saved file from format 1 to format 2. Format 1 was written by
    release 0.1.0, and held only models."""
    for side in saved, saved["standard"]:
        side["rule"]["attribute"] = "score"
    if saved["training"]["cases"] is not None:
        saved["sampling"] = {"weights": None}
        if saved["significance"] and saved["objective"] != "return":
            saved["notes"].append(WEIGHTED_TEST)
    return saved | {"kind": "model"}


def _from_version_2(saved: Any) -> Any:
    """Converts the content of a saved file from format 2 to format 3. Format 2 was written by
    release 0.2.0, and was a result's `to_dict()` with the outcome under the key "scale"."""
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
    """Returns a copy of a regression saved by release 0.1.0, with its category labels respelt as
    the present release reads them.

    Release 0.1.0 read the label of a code far from the others as "Refused [code 99]", which is now
    just "Refused". Such a level takes the plain label. The old spelling becomes the level's code,
    so that data with the old spelling still matches.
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
