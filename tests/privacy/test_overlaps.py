"""The search for totals that isolate a few rows, against trying every small combination."""

from itertools import product

import numpy as np
import pytest

from ppdm_mpi.privacy.overlaps import owners_that_isolate
from tests.helpers import federate


def search(sets, site_of, fewest=5, **how):
    async def program(fed):
        return await owners_that_isolate(
            fed, sets[site_of == fed.site.index], np.arange(sets.shape[1]), fewest, **how
        )

    found = federate(int(site_of.max()) + 1, program)
    assert all(each == found[0] for each in found)
    return found[0]


def isolates(sets, site_of):
    touched = sets @ np.array(list(product((-2, -1, 0, 1, 2), repeat=sets.shape[1]))).T != 0
    outside = np.array([touched[site_of != site].sum(axis=0) for site in range(site_of.max() + 1)])
    return bool(((outside > 0) & (outside < 5)).any())


@pytest.mark.parametrize("sites", [2, 4, pytest.param(9, marks=pytest.mark.slow)])
def test_whatever_isolates_rows_is_found_and_little_else(sites):
    rng, verdicts = np.random.default_rng(sites), []
    for _ in range(25):
        age, site_of = rng.uniform(0, 100, 200), rng.integers(0, sites, 200)
        cuts = 50 + rng.normal(0, 12, 2)
        sets = np.column_stack([age >= 0, age < cuts[0], age > cuts[1], rng.random(200) < 0.9])
        verdicts.append((isolates(sets, site_of), bool(search(sets, site_of))))
    assert (True, False) not in verdicts
    assert verdicts.count((True, True)) >= 2 and verdicts.count((False, True)) <= 3


def test_bands_that_leave_out_two_rows_are_named_though_each_pair_is_far_apart():
    rank, site_of = np.arange(300), np.arange(300) % 3
    bands = [(rank >= low) & (rank < high) for low, high in ((0, 100), (100, 199), (201, 300))]
    sets = np.column_stack([rank % 7 < 3, rank >= 0, *bands])
    assert search(sets, site_of) == [1, 2, 3, 4]
    assert search(sets[:, :-1], site_of) == []


def test_a_tiny_site_that_only_one_analysis_takes_is_found():
    site_of = np.repeat([0, 1, 2], [50, 50, 2])
    assert search(np.column_stack([site_of >= 0, site_of < 2]), site_of) == [0, 1]
    assert search(np.column_stack([site_of >= 0, site_of == 0, site_of == 1]), site_of) == [0, 1, 2]
    assert search(np.column_stack([site_of >= 0, site_of >= 0]), site_of) == []


def test_only_the_rows_outside_a_site_count():
    rank = np.arange(300)
    sets, site_of = np.column_stack([rank >= 0, (rank >= 50) & (rank < 298)]), rank // 100
    assert search(sets, site_of) == [0, 1]  # site 0 takes away its 50 rows, and is left with two
    assert search(np.column_stack([rank >= 0, rank >= 50]), site_of) == []
    spread = np.column_stack([rank >= 0, rank % 100 >= 4])
    assert (search(spread, site_of), search(spread, site_of, site_by_site=True)) == ([], [0, 1])
