import pandas as pd
import pytest


@pytest.fixture(scope="module")
def survey(anes96):
    table = pd.read_csv(anes96)
    return table[["selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]], table["PID"]
