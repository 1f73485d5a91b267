import numpy as np
import polars as pl
import pytest

from unioda.analyses.streaming import draws, reader, sources


@pytest.fixture
def streams(monkeypatch):
    """Makes a few thousand rows count as more than memory holds."""
    monkeypatch.setattr(sources, "COLLECTED_VALUES", 100)
    monkeypatch.setattr(sources, "MOST_COLLECTED_VALUES", 100)
    monkeypatch.setattr(reader, "CHUNK_ROWS", 1700)
    monkeypatch.setattr(draws, "SAMPLE_CASES", 600)


@pytest.fixture(scope="session")
def survey():
    random, rows = np.random.default_rng(0), 6000
    a, b, group = random.normal(size=rows), random.integers(0, 9, rows), random.integers(0, 3, rows)
    latent = a + 0.1 * b + 0.3 * group + 1.5 * random.normal(size=rows)
    y = np.searchsorted([-1.5, 0, 1, 3], latent) + 1
    return pl.DataFrame(
        {
            "y": y,
            "word": np.array(["never", "seldom", "at times", "often", "always"])[y - 1],
            "a": a,
            "gappy": np.where(random.random(rows) < 0.1, np.nan, a),
            "b": b,
            "figures": np.where(np.arange(rows) == 5000, "refused", b.astype(str)),
            "g": np.array(["north", "south", "west"])[group],
            "w": random.lognormal(size=rows),
            "c": random.integers(0, 4, rows),
            "site": random.integers(0, 40, rows),
            "wave": random.choice(["first", "second"], rows),
        }
    )
