import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data.splitting import SCHEMES, partition, stratified_split
from ppdm_mpi.errors import InputError


def deal(scheme, X, y, sites, seed=0, **settings):
    return partition(X, y, sites, scheme, np.random.default_rng(seed), **settings)


@given(st.sampled_from(SCHEMES), st.integers(1, 30), st.integers(0, 200), st.integers(0, 99))
def test_each_row_goes_to_one_site_and_no_site_is_empty(scheme, sites, spare, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (sites + spare, 2)).astype(float), rng.integers(0, 4, sites + spare)
    parts = deal(scheme, X, y, sites, seed)
    assert len(parts) == sites
    assert min(map(len, parts)) >= (1 if scheme == "clusters" else min(5, len(X) // sites))
    assert sorted(np.concatenate(parts)) == list(range(len(X)))
    assert all(map(np.array_equal, parts, deal(scheme, X, y, sites, seed)))


def test_each_scheme_has_its_own_character():
    y = np.arange(1200) % 4
    X = np.random.default_rng(0).normal(100.0 * y[:, None], 1, (1200, 2))

    def purity(parts):
        return sum(np.bincount(y[part]).max() for part in parts) / len(y)

    assert {len(part) for part in deal("iid", X, y, 12)} == {100}
    sizes = [len(part) for part in deal("paper", X, y, 12)]
    assert max(sizes) > 5 * min(sizes)
    assert (
        purity(deal("dirichlet", X, y, 12, alpha=0.05))
        > 0.7
        > 0.4
        > purity(deal("dirichlet", X, y, 12, alpha=50))
    )
    assert purity(deal("clusters", X, y, 4)) == 1


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.floats(0, 0.9))
def test_the_test_rows_are_stratified_and_every_class_is_still_trained_on(counts, fraction):
    y = np.repeat(np.arange(len(counts)), counts)
    train, test = stratified_split(y, fraction, np.random.default_rng(0))
    assert sorted([*train, *test]) == list(range(len(y)))
    assert set(y[train]) == set(y)
    assert np.abs(np.bincount(y[test], minlength=len(counts)) - fraction * np.array(counts)).max() <= 1.5


def test_impossible_splits_are_refused():
    X = np.zeros((3, 1))
    for scheme, sites, message in (
        ("iid", 4, "lower --sites"),
        ("dirichlet", 2, "label"),
        ("odd", 2, "unknown"),
    ):
        with pytest.raises(InputError, match=message):
            deal(scheme, X, None, sites)
