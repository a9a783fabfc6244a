"""Run as a script, this prints a digest of several sums at every site, in every mode."""

import hashlib
import sys

import numpy as np
import pytest

from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.sums.hypercube import LONG
from ppdm_mpi.jobs.run import RunOptions, run_sites
from tests.helpers import declare, federate

SITES = 6


async def digests(fed):
    values = np.random.default_rng(fed.site.index).normal(size=(100, 2))
    if fed.terms.graph_in_use == "hypercube":
        ramp = np.arange(LONG + 1.0)
        assert np.array_equal(await fed.sum(declare("ramp"), ramp), SITES * ramp)
    moments = await column_moments(fed, values)
    results = [
        await fed.sum(declare("rows"), values),
        await fed.sum(declare("row"), values[0], 10),
        moments.mean,
        moments.std,
    ]
    return await fed.gather(
        declare("digests", "public"), hashlib.sha256(b"".join(map(np.ndarray.tobytes, results))).hexdigest()
    )


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.slow
def test_ranks_get_the_bits_of_one_process_in_every_mode(mpiexec, tmp_path, ranks):
    edges = tmp_path / "star.txt"
    edges.write_text("".join(f"{site} {SITES - 1}\n" for site in range(SITES - 1)))
    printed = mpiexec(ranks, sys.executable, __file__, edges).stdout.split()
    assert printed == [federate(SITES, digests)[0][0]] * SITES * 4


if __name__ == "__main__":
    for options in (
        RunOptions(),
        RunOptions(graph=sys.argv[1]),
        RunOptions(privacy="none", graph="random-regular", step="plain"),
        RunOptions(privacy="chunks", breach=0.5),
    ):
        outcome = run_sites(SITES, digests, options)
        if outcome.leads:
            print(*outcome.results[0])
