import runpy

import pytest


def test_rounding_misses_the_ends_that_optimal_cuts_reach(anes96, capsys):
    script = runpy.run_path(anes96.with_name("toward_the_mean.py"))
    del script["BANDS"][-1]  # one shuffle in 200,000 has r > .9
    rates = script["main"](sets=25)
    rounded, optimised = rates[:, 0], rates[:, 1]
    assert not rounded[:, [0, -1]].any()
    assert optimised[:, [0, -1]].all()
    assert "Simulated" in capsys.readouterr().out


def test_the_simulated_examples_have_the_papers_shapes(anes96, capsys):
    models = runpy.run_path(anes96.with_name("three_rating_scales.py"))["main"](permutations=0)
    assert [model.n for model in models] == [787, 774, 629]
    assert [model.regression.r for model in models] == pytest.approx([0.70, 0.36, 0.33], abs=0.005)
    assert all(model.training.ess > model.standard.training.ess for model in models)
    assert capsys.readouterr().out.count("SIMULATED") == 3
