"""No atom's sums rest on a few rows outside some site."""

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, PpdmWarning
from tests.mixtures import KINDS, Planted, fit


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_regime_gets_no_atom(kind):
    planted = Planted(kind)
    parts = [np.vstack([planted.draw(150, [0.5, 0.5, 0]), planted.draw(3, [0, 0, 1])]) for _ in range(3)]
    assert planted.fit(parts, 3, allow_row_sharing=True)[0].counts.min() < 12
    assert planted.fit(parts, 3)[0].counts.min() >= 3 * (planted.variable[-1] + 2)


def test_a_few_rows_in_another_sites_regime_sit_out():
    planted, told = Planted("gaussian", atoms=2), []
    parts = [planted.draw(100, [1, 0]), planted.draw(100, [0, 1]), planted.draw(100, [0, 1])]
    parts[1] = np.vstack([parts[1], planted.draw(2, [1, 0])])
    dictionary, profiles = fit(parts, 2, on_warning=told.append)
    np.testing.assert_allclose(dictionary.counts, [200, 100], atol=0.01)
    np.testing.assert_allclose(dictionary.means[1], parts[0].mean(axis=0), atol=2e-3)
    assert [line.partition(" did")[0] for line in told] == ["site 1: about 2 of its rows"]
    assert profiles[1].monitor.mixture.weights[1] == pytest.approx(2.5 / 103, abs=1e-3)


def test_too_few_rows_for_a_full_covariance_get_a_diagonal_one():
    told, rng = [], np.random.default_rng(0)
    dictionary, _ = fit([rng.normal(size=(25, 20)) for _ in range(3)], on_warning=told.append)
    assert (dictionary.family.name, len(dictionary.atoms)) == ("diagonal", 1)
    assert told[0].startswith("using --family diagonal")


@pytest.mark.filterwarnings("ignore:.*short history")
@pytest.mark.parametrize("ordered", [False, True])
def test_a_site_that_sits_out_still_gets_its_alarms(ordered):
    X = np.random.default_rng(0).normal(size=(212, 3))
    with pytest.warns(PpdmWarning, match="12 rows sit out"):
        model = CollaborativeDictionary(atoms=1, ordered=ordered).fit(X, sites=1 * (np.arange(212) >= 200))
    np.testing.assert_allclose(model.means_[0], X[:200].mean(axis=0), atol=1e-9)
    assert model.monitor([[0, 0, 0], [0, 30, 0]], 1).alarm.tolist() == [False, True]


def test_the_values_filled_in_for_a_category_do_not_narrow_the_prior():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flow": rng.normal(size=400), "mode": rng.choice(list("abcd"), 400)})
    frame.loc[::30, "mode"] = None
    model = CollaborativeDictionary().fit(frame)
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-5
