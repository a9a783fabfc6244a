import warnings

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import PpdmWarning


@pytest.fixture(autouse=True)
def _small_sites_are_expected():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PpdmWarning)
        yield


@pytest.fixture
def wards():
    """Numbers, words, coded categories, flags and gaps, with a label that depends on them."""
    rng, n = np.random.default_rng(0), 240
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n).round(1),
            "dose": pd.array(rng.integers(1, 9, n), dtype="Int64"),
            "ward": rng.choice(["east", "west", "north"], n),
            "stage": pd.Categorical(rng.choice([1, 2, 3], n)),
            "smokes": rng.random(n) < 0.4,
        }
    )
    risk = (X.age - 50) / 10 + 2 * (X.ward == "east") + 2 * (X.stage == 2) + X.smokes
    y = pd.Series(np.where(risk > 1.7, "sick", "Well"), name="outcome")
    for column in ("age", "dose", "ward", "stage"):
        X.loc[rng.random(n) < 0.05, column] = None
    return X, y
