import numpy as np
import pytest

from ppdm_mpi.federation.sums import hypercube
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.network.site import Site


@pytest.mark.parametrize("long", [4, hypercube.LONG])
@pytest.mark.parametrize(
    ("count", "ranks", "corners"),
    [(100, 1, 8), (257, 2, 8), (257, 33, 64), (130, 130, 128)],
)
def test_many_sites_on_few_ranks_sum_exactly_with_fewer_messages(monkeypatch, count, ranks, corners, long):
    monkeypatch.setattr(Site, "ranks", ranks)
    monkeypatch.setattr(hypercube, "LONG", long)
    parts, sent = np.random.default_rng(0).integers(0, 2**64, (count, 19), np.uint64), []

    def program(site):
        return hypercube.hypercube_sum(site, "x", "masked", parts[site.index].copy())

    totals = simulate(count, program, on_send=sent.append, shuffle=1)
    np.testing.assert_array_equal(totals, [parts.sum(axis=0)] * count)
    in_the_cube = corners * (corners.bit_length() - 1)
    assert sum(message.kind == "masked" for message in sent) == in_the_cube + count - corners
