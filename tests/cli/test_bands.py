"""`unioda bands`, and the other commands on bands."""

import numpy as np
import polars as pl

import unioda


def test_bands_are_fitted_saved_applied_and_screened(cli):
    x, time, chance = np.random.default_rng(0).random((3, 80))
    frame = pl.DataFrame(
        {"x": pl.Series(x).scatter(0, None), "time": time / x, "died": chance < 0.8}
    )
    frame.write_csv("trial.csv")
    flags = ("trial.csv", "--outcome=time", "--event=died", "--n-bands=2", "--permutations=99")
    result = unioda.bands("x", "time", event="died", data=frame, n_bands=2, permutations=99)
    assert cli("bands", *flags, "--score=x", "--save=b.json", "--json").json == result.to_dict()
    cli("predict", "b.json", "trial.csv", "-o", "bands.csv")
    assert pl.read_csv("bands.csv")["predicted"].to_list() == result.predict(frame).to_list()
    assert cli("screen", *flags, "--json").json[0]["cutpoints"] == list(result.cutpoints)
    evaluated = cli("evaluate", "b.json", "trial.csv", "--json").json
    assert evaluated == result.evaluate(frame).to_dict()
