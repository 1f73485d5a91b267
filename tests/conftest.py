import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference():
    """Other people's results, which are read in place and are no part of this project."""
    folder = Path(os.environ.get("UNIODA_REFERENCE", ROOT.parent / "shared" / "reference"))
    if not folder.is_dir():
        pytest.skip("no reference results: set UNIODA_REFERENCE to their folder")
    return folder


@pytest.fixture(scope="session")
def anes96():
    return ROOT / "examples" / "anes96.csv"
