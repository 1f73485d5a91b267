"""Brings the content of older saved files up to the present format."""

from typing import Any

WEIGHTED_TEST = (
    "This p-value comes from the weighted test of unioda 0.1.0, which is too small where the "
    "weights depend on the outcome. Fit the model again for one that is valid."
)


def from_version_1(saved: Any) -> dict[str, Any]:
    """Every figure stays as it was, and one that did not exist yet is absent.

    The regression and the outcome's scale read their own earlier forms.
    """
    weighted, test = saved["training"]["cases"] is not None, saved["significance"]
    is_doubtful = weighted and test and saved["objective"] != "return"
    added = {"tested": None, "clusters": None, "attainable": None}
    return {
        **saved,
        **_side(saved),
        "kind": "model",
        "standard": _side(saved["standard"]),
        "significance": test and test | added | {"stratified": False, "weighings": 1},
        # The gain was in ESS, whatever the objective.
        "gain": saved["gain"] and saved["gain"] | {"measure": "ess"},
        "sampling": {"weights": None} if weighted else {},
        "gains": None,
        "provenance": None,
        "printed_estimates": None,
        "notes": [*saved["notes"], WEIGHTED_TEST] if is_doubtful else saved["notes"],
    }


def _side(saved: Any) -> dict[str, Any]:
    """The parts that the optimised and the standard rule both have."""
    rule = {"attribute": "score", "ties": [], "missing": [], "scale_codes": []}
    validation = saved["validation"]
    return {
        "rule": saved["rule"] | rule,
        "training": saved["training"] | {"intervals": None},
        "validation": validation and validation | {"intervals": None, "clustered": False},
    }
