"""Changes to the input that must not change the answer."""

import numpy as np
import polars as pl
import pytest

import unioda

QUICK = {"permutations": 199}
OBJECTIVES = ("ess", "accuracy", "kappa", "mae")


@pytest.fixture(params=range(8))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def objective(random):
    return str(random.choice(OBJECTIVES))


@pytest.fixture
def data(random):
    rows, levels = random.integers(40, 150), random.integers(2, 6)
    y = random.permutation(np.arange(rows) % levels)
    columns = {
        "x": (y / 3 + random.normal(size=rows)).round(random.choice([1, 6])),
        "z": random.normal(size=rows),
        "g": random.choice(["a", "b", "c"], rows),
        "w": random.integers(1, 4, rows),
    }
    return pl.DataFrame(columns | {"y": y})


def answer(result):
    """Everything but the cuts, which follow the scale of the scores."""
    tables = [
        part.confusion / part.confusion.sum() for part in (result.training, result.validation)
    ]
    return [*np.ravel(tables), result.significance.p_value]


def test_row_order_changes_nothing(data, objective):
    shuffled = data.sample(fraction=1, shuffle=True, seed=0)
    options = {"objective": objective, "weights": "w", **QUICK}
    for call in (
        lambda rows: unioda.oda("x", "y", data=rows, **options),
        lambda rows: unioda.fit("y ~ x + z + g", rows, **options),
    ):
        one, other = call(data), call(shuffled)
        assert answer(other) == pytest.approx(answer(one))
        assert other.rule.cutpoints == pytest.approx(one.rule.cutpoints)


def test_relabelling_the_classes_relabels_the_rule(data, random):
    names = random.permutation(list("pqrst"))
    one = unioda.cutpoints(data["x"], data["y"], direction="any")
    other = unioda.cutpoints(data["x"], names[data["y"]], direction="any")
    assert (other.cutpoints, other.ess) == (one.cutpoints, pytest.approx(one.ess))
    order = list(names[: len(one.levels)])
    ascending = unioda.cutpoints(data["x"], names[data["y"]], direction=order)
    assert ascending.cutpoints == unioda.cutpoints(data["x"], data["y"]).cutpoints


@pytest.mark.parametrize("transform", [np.exp, lambda x: x * 1e300, lambda x: x * 1e-312])
def test_an_increasing_transform_keeps_the_rule_and_its_p(data, objective, transform):
    scores = data["x"].to_numpy()
    one, other = (
        unioda.oda(x, data["y"], objective=objective, **QUICK) for x in (scores, transform(scores))
    )
    assert other.predict(transform(scores)).equals(one.predict(scores))
    assert other.significance == one.significance


def test_counts_are_repeated_rows(data, objective):
    repeated = data[np.repeat(np.arange(len(data)), data["w"])]
    options = {"objective": objective, "min_size": 2, **QUICK}
    for call in (
        lambda rows, **more: unioda.oda("x", "y", data=rows, **options, **more),
        lambda rows, **more: unioda.oda("x", "y", data=rows, validate="loo", **options, **more),
        lambda rows, **more: unioda.fit("y ~ x + z", rows, **options, **more),
    ):
        one, other = call(data, counts="w"), call(repeated)
        assert (one.n, answer(one)) == (other.n, pytest.approx(answer(other)))


@pytest.mark.parametrize("factor", [0.1, 1e-60, 3e70])
def test_the_scale_of_the_weights_changes_nothing(data, objective, factor):
    for call in (
        lambda weights: unioda.oda(
            "x", "y", data=data, objective=objective, weights=weights, **QUICK
        ),
        lambda weights: unioda.fit(
            "y ~ x + z", data, objective=objective, weights=weights, **QUICK
        ),
    ):
        assert answer(call(data["w"] * factor)) == pytest.approx(answer(call(data["w"])))


def test_a_level_weighted_a_trillion_times_less_keeps_its_cuts(data):
    lighter = data["w"] * np.where(data["y"] == 0, 1e-12, 1)
    one, other = (unioda.cutpoints(data["x"], data["y"], weights=w) for w in (data["w"], lighter))
    assert one == other


def test_strided_and_read_only_arrays_give_the_same_rule(data):
    table = np.column_stack([data["x"], data["y"], data["w"]])[::-1]
    table.flags.writeable = False
    rule = unioda.cutpoints(table[:, 0], table[:, 1], weights=table[:, 2])
    assert rule == unioda.cutpoints(data["x"], data["y"], weights=data["w"])


@pytest.mark.parametrize("factor", [1e-90, 1e90])
def test_the_units_of_a_predictor_change_nothing(data, factor):
    one, other = (
        unioda.fit("y ~ x + z", rows, **QUICK)
        for rows in (data, data.with_columns(pl.col("z") * factor))
    )
    assert answer(other) == pytest.approx(answer(one))


def test_a_loaded_model_is_the_saved_one(data, objective, tmp_path):
    model = unioda.fit("y ~ x * g + z", data, objective=objective, weights="w", **QUICK)
    model.save(tmp_path / "model.json")
    loaded = unioda.load(tmp_path / "model.json")
    assert loaded.predict(data).equals(model.predict(data))
    assert str(loaded) == str(model)
