"""The rules that hold wherever two features meet.

Each case runs a call twice: on a plain polars frame, and on the same rows from another source and
perhaps in another order. Any exception but `InputError` fails the case, and so does any warning.
"""

import itertools

import polars as pl
import pytest

import unioda
from sweep import tables
from sweep.calls import CALLS, Job
from sweep.exports import EXPORTS, predict
from sweep.pairs import covering
from sweep.sources import SOURCES
from unioda.analyses.streaming import draws, reader, sources
from unioda.data.frames import as_frame

FACTORS = {
    "call": CALLS,
    "source": SOURCES,
    "predictor": tables.PREDICTORS,
    "export": EXPORTS,
    "design": tables.DESIGNS,
    "outcome": tables.OUTCOMES,
    "gaps": tables.GAPS,
    "order": tables.ORDERS,
}

MOST_REFUSED = 0.1
"""The greatest share of a call's cases that it may refuse."""

UNCOMPARED = {"notes", "variable_labels", "geometry"}
"""Fields that may describe the source, and a factorisation whose origin is arbitrary."""
POSITIONS = {
    "row",
    "rows",
    "points",
    "good",
    "bad",
    "vertical",
    "unusual",
    "excluded_rows",
    "durbin_watson",
    "reading",
}
"""Fields that name rows by their position, and the check of neighbouring rows."""


def is_possible(
    call=None, source=None, predictor=None, export=None, design=None, outcome=None, gaps=None, **_
):
    """Whether the manual offers this combination."""
    if source and predictor and predictor.needs_types and not source.has_types:
        return False
    if not call:
        return True
    takes_labels = "levels" in call.options
    return not (
        (source and source.kind not in call.kinds)
        or (source and source.streamed and not call.streams)
        or (predictor and predictor.values.dtype.is_temporal() and not call.takes_dates)
        or (export and bool(export.answers) != call.exports)
        or (design and not call.options.issuperset(design.options))
        or (outcome and call.two_levels and len(outcome.values) != 2)
        or (outcome and not takes_labels and isinstance(outcome.values[0], str))
        or (gaps and call.gaps is not None and not set(gaps.columns) <= set(call.gaps))
    )


CASES = covering(FACTORS, is_possible)


def plain(result):
    if isinstance(result, pl.DataFrame):
        return result.to_dicts()
    return result.to_dict() if hasattr(result, "to_dict") else result


def figures(value, skipped, path=""):
    """Every number and word in plain data, by its path."""
    if isinstance(value, dict):
        items = () if value.get("check") in skipped else value.items()
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    else:
        return {path: value}
    nested = (figures(item, skipped, f"{path}/{key}") for key, item in items if key not in skipped)
    return {key: item for part in nested for key, item in part.items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_every_row_is_counted(answer, frame, options):
    cases = frame[options["counts"]].sum() if "counts" in options else len(frame)
    if "weights" in options:
        # A row of weight zero is outside the sample, and so is neither used nor dropped.
        cases -= (frame[options["weights"]] == 0).sum()
    if isinstance(answer, list) and "group" in answer[0]:
        # A command was run once for each group.
        for group in answer:
            ((name, value),) = group["group"].items()
            check_every_row_is_counted(group, frame.filter(pl.col(name).eq_missing(value)), options)
        assert len(answer) == frame[options["by"]].n_unique()
        return
    if isinstance(answer, list):
        # A batch has a row for each analysis of each group.
        rows = pl.DataFrame(answer, infer_schema_length=None)
        if errors := rows.get_column("error", default=pl.Series()).drop_nulls().to_list():
            raise unioda.InputError(errors[0])
        analysis = next(name for name in ("attribute", "formula") if name in rows.columns)
        totals = rows.group_by(analysis).agg(total=(pl.col("n") + pl.col("dropped")).sum())
        assert set(totals["total"]) == {cases}
        return
    counted = answer if "dropped" in answer else answer.get("regression") or answer.get("ols")
    if counted and "n" in counted:
        assert counted["n"] + counted["dropped"] == cases
    elif counted and "confusion" in counted:
        confusion = counted["cases"] or counted["confusion"]
        assert sum(map(sum, confusion)) + counted["dropped"] == cases


def agree(one, other):
    if isinstance(one, float) and isinstance(other, float) and one != other:
        # Sums in another order round differently, and an iterative fit stops a little apart.
        return one == pytest.approx(other, rel=1e-6, abs=1e-8, nan_ok=True)
    return one == other


def check_same_answer(answer, expected, skipped):
    actual = figures(answer, skipped)
    wanted = figures(expected, skipped)
    differences = {
        path: (actual.get(path), wanted.get(path))
        for path in actual | wanted
        if not agree(actual.get(path), wanted.get(path))
    }
    assert not differences


def check_export(export, result, frame, folder):
    if export.on_text:
        frame = frame.with_columns(pl.col("v").cast(pl.String))
    assert export.answers(result, frame, folder) == predict(result, frame)


def with_order_in_clusters(frame, delivered):
    """The frame cluster by cluster, with each cluster's rows in the order that `delivered` has.

    That order may change a p-value by design. The order of the clusters, and how their rows are
    interleaved, may not.
    """
    place = {z: at for at, z in enumerate(delivered["z"])}
    assert len(place) == len(frame)
    return frame.sort("site", pl.col("z").replace_strict(place))


def run_case(folder, call, source, predictor, export, design, outcome, gaps, order):
    """Checks one case, and returns the message of its refusal if it was refused."""
    frame = source.stored(tables.table(predictor, outcome, gaps))
    options = dict(design.options)
    if frame["y"].dtype == pl.String:
        options["levels"] = outcome.values.to_list()
    inputs = folder / "inputs"
    inputs.mkdir()

    def run(data):
        return call.run(Job(data, options, predictor.as_categories, len(outcome.values)))

    rows = frame[order.rows]
    data = source.write(rows, inputs)
    before = contents(inputs)
    same_order = source.keeps_order and order is tables.ORDERS[0]
    reference = frame
    if "clusters" in options and not same_order:
        reference = with_order_in_clusters(frame, rows if source.keeps_order else as_frame(data))
    if call.kinds == ("path",):
        reference.write_ipc(folder / "reference.arrow")
        reference = folder / "reference.arrow"
    try:
        expected = run(reference)
        check_every_row_is_counted(plain(expected), frame, options)
    except unioda.InputError as refusal:
        return str(refusal)

    # From here on a refusal is a fault, since the same rows were just accepted.
    with pytest.MonkeyPatch.context() as patch:
        if source.streamed:
            patch.setattr(sources, "COLLECTED_VALUES", 1)
            patch.setattr(reader, "CHUNK_ROWS", 40)
            patch.setattr(draws, "SAMPLE_CASES", 40)
        result = run(data)
    if source.streamed:
        assert any("a chunk at a time" in note for note in result.notes)
    check_same_answer(
        plain(result), plain(expected), UNCOMPARED if same_order else UNCOMPARED | POSITIONS
    )

    if isinstance(result, unioda.Analysis):
        levels = predict(result, data)
        wanted = predict(expected, rows)
        if not source.keeps_order:
            levels.sort(key=str)
            wanted.sort(key=str)
        assert len(levels) == tables.ROWS
        assert levels == wanted
    if export.answers:
        check_export(export, result, frame, folder)
    assert contents(inputs) == before
    return None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_a_call_obeys_the_rules_in_every_setting(call, subtests, tmp_path):
    cases = [case for case in CASES if case["call"] is call]
    refusals = {}
    for number, case in enumerate(cases):
        name = ", ".join(case[factor].name for factor in FACTORS)
        folder = tmp_path / str(number)
        folder.mkdir()
        with subtests.test(name):
            if refusal := run_case(folder, **case):
                refusals[name] = refusal
    assert len(refusals) <= MOST_REFUSED * len(cases), refusals


@pytest.mark.parametrize(
    "source",
    [source for source in SOURCES if source.kind == "path" and not source.streamed],
    ids=lambda source: source.name,
)
def test_no_command_writes_over_its_input(source, tmp_path):
    frame = tables.table(tables.PREDICTORS[0], tables.OUTCOMES[0], tables.GAPS[0])
    data = source.write(source.stored(frame), tmp_path)
    before = contents(tmp_path)
    assert before
    for call in CALLS:
        for flag, target in itertools.product(call.outputs, before):
            with pytest.raises(unioda.InputError, match="would overwrite"):
                call.run(Job(data, {}, False, 3, (flag, target)))
    assert contents(tmp_path) == before
