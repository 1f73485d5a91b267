"""The table that sets each of a rule's requirements beside what the rule achieves."""

from collections.abc import Iterator

import polars as pl

from unioda.classify.performance import Performance
from unioda.classify.rule import Rule
from unioda.report.blocks import Table, TableColumn
from unioda.report.cells import floats, label, labels, percent

HALF_THE_TIME = (
    "A cut that is chosen to reach a figure on the training rows reaches it on new rows only about "
    "half the time. To hold a sensitivity or specificity of two levels in 95% of samples, pass "
    "confidence=95 to cutpoints or oda."
)
WITH_CONFIDENCE = "A required sensitivity or specificity holds in the population in {}% of samples."


def requirements_table(rule: Rule, held_out: Performance | None = None) -> Iterator[Table]:
    """The table of a rule's requirements, if it has any, with training and held-out values."""
    if not (wanted := rule.requirements):
        return
    names = ("bound", "measure", "percent", "confidence", "training")
    frame = pl.DataFrame({name: [getattr(one, name) for one in wanted] for name in names})
    validated = floats(held_out and one.value(held_out.confusion) for one in wanted)
    frame = frame.with_columns(level=labels([one.level for one in wanted]), validated=validated)
    texts = [one.description.removeprefix("a ") for one in wanted]
    columns = [TableColumn("Required", texts, label)]
    columns.append(TableColumn("Training", frame["training"], percent))
    columns += [TableColumn("Held out", validated, percent)] * bool(held_out)
    notes = {WITH_CONFIDENCE.format(label(one.confidence)) for one in wanted if one.confidence}
    note = " ".join([*notes, *{HALF_THE_TIME for one in wanted if not one.confidence}])
    yield Table("requirements", "Requirements", frame, columns, note)
