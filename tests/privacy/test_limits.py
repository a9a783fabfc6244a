"""The limits on detail, against their definitions."""

import numpy as np
import pytest

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.subset import Subset
from ppdm_mpi.privacy import limits
from tests.helpers import federate

PRODUCTS = Release("products", "The sites learned products.", detailed=True)


@pytest.mark.parametrize("sites", [2, 3, 4, 12])
def test_isolable_rows_are_all_less_the_largest_site(sites):
    counts = np.random.default_rng(sites).integers(1, 3000, (sites, 50))
    found = federate(sites, lambda fed: limits.isolable_rows(fed, counts[fed.site.index]))
    exact = counts.sum(axis=0) - counts.max(axis=0)
    assert all((each == found[0]).all() for each in found)
    assert (found[0] <= exact).all() and (found[0] >= exact / 1.05 - 1).all()


def test_rows_at_one_site_can_be_isolated_by_the_others():
    found = federate(3, lambda fed: limits.isolable_rows(fed, [16 * (fed.site.index == 1), 0]))
    assert found[0].tolist() == [16, 0]


def test_one_site_and_row_sharing_have_no_limit():
    assert federate(1, lambda fed: limits.isolable_rows(fed, 3)) == [UNLIMITED]
    assert federate(2, lambda fed: limits.isolable_rows(fed, 3), allow_row_sharing=True)[0] == UNLIMITED


def test_a_subset_keeps_to_the_limits_even_with_one_member():
    async def program(fed):
        return int(await limits.isolable_rows(Subset(fed, [fed.site.index], fed.site.index), 128))

    assert federate(2, program) == [128, 128]


@pytest.mark.parametrize("sites", [2, 3, 4, 7, 12])
def test_what_a_vote_keeps_is_none_or_enough_outside_every_site(sites):
    rng = np.random.default_rng(sites)
    counts = rng.poisson(rng.exponential(12 / sites, 2000) * rng.exponential(1, (sites, 2000)))
    found = federate(sites, lambda fed: limits.vote_on_groups(fed, counts[fed.site.index]))
    kept = counts * np.array([each.own for each in found])
    outside = kept.sum(axis=0) - kept
    assert ((outside == 0) | (outside >= 5)).all()
    assert (found[0].kept == (kept.sum(axis=0) > 0)).all()
    assert found[0].whole[(counts >= 5).sum(axis=0) >= 2].all()
    assert found[0].kept[counts.max(axis=0) >= 5].all()


def test_a_vote_does_not_show_a_lone_row():
    def totals(lone):
        seen = []

        async def program(fed):
            summed = fed.sum_counts

            async def noting(release, values):
                seen.append((await summed(release, values)).tolist())
                return np.array(seen[-1])

            fed.sum_counts = noting
            await limits.vote_on_groups(fed, [[59, 0], [lone, 0], [0, lone], [0, 0]][fed.site.index])

        federate(4, program)
        return seen

    assert totals(1) == totals(0)


@pytest.mark.parametrize(
    ("release", "cause"),
    [(PRODUCTS, "does not state its detail"), (PRODUCTS.at(11, 54), "11 features for 54")],
)
def test_the_door_refuses_too_much_detail(release, cause):
    sent = []
    with pytest.raises(PpdmError, match=cause):
        federate(2, lambda fed: fed.sum(release, [1.0]), on_send=sent.append)
    assert not sent
    assert federate(2, lambda fed: fed.sum(PRODUCTS.at(11, 55), [1.0]))[0] == 2
