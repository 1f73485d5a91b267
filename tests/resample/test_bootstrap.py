import numpy as np
import pytest
from scipy import stats

import unioda
from unioda import InputError


def test_out_of_bag_intervals_cover_the_rules_true_ess():
    random, outcome, covered = np.random.default_rng(0), np.arange(240) % 4, 0
    for _ in range(60):
        scores = 0.4 * outcome + random.normal(size=240)
        found = unioda.oda(scores, outcome, direction="ascending", permutations=0, validate=None)
        edges, means = np.array([-np.inf, *found.rule.cutpoints, np.inf]), 0.4 * np.arange(4)
        hits = stats.norm.cdf(edges[1:], means) - stats.norm.cdf(edges[:-1], means)
        ess = found.bootstrap(200).ess
        covered += ess.lower <= 100 * (hits.sum() - 1) / 3 <= ess.upper
        assert ess.upper - ess.lower < 40
    assert covered >= 56


def test_the_spread_of_a_cut_matches_a_plain_bootstrap():
    random, outcome = np.random.default_rng(1), np.arange(100) // 50
    scores = 2 * outcome + random.normal(size=100)
    found = unioda.oda(scores, outcome, permutations=0)
    spread = found.bootstrap(2000)
    plain = [
        unioda.cutpoints(scores[random.integers(0, 50, 100) + 50 * outcome], outcome).cutpoints[0]
        for _ in range(600)
    ]
    assert spread.cutpoints["estimate"][0] == found.rule.cutpoints[0]
    assert spread.cutpoints["std_error"][0] == pytest.approx(np.std(plain), rel=0.15)
    assert spread.to_dict() == found.bootstrap(2000, threads=1).to_dict()


def test_the_novometric_bootstrap_tells_an_effect_from_noise():
    random, outcome = np.random.default_rng(2), np.arange(400) % 2
    noise = random.normal(size=400)
    effect = unioda.oda(noise + 1.5 * outcome, outcome, permutations=0)
    found = effect.novometric()
    assert found.holds
    assert found.model.estimate == pytest.approx(effect.validation.ess, abs=0.2)
    assert found.chance.upper == pytest.approx(196 / 200**0.5, abs=1)
    assert not unioda.oda(noise, outcome, permutations=0).novometric().holds
    with pytest.raises(InputError, match="held-out"):
        unioda.oda(noise, outcome, validate=None).novometric()
