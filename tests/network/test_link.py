"""Run as a script, this is one rank of the test that its argument names."""

import json
import sys
import time

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.network.message import INLINE_BYTES
from ppdm_mpi.network.mpi import link, world
from tests.helpers import declare

pytestmark = pytest.mark.mpi

SIZES = [0, 1, INLINE_BYTES, INLINE_BYTES + 1, 3, 300_001, 2]


def arrays_from(sender, size):
    rng = np.random.default_rng([sender, size])
    return rng.integers(0, 256, size, np.uint8), rng.normal(size=(3, size % 5)).T, np.array(True)


async def exchange(fed):
    site = fed.site
    for size in SIZES:
        for other in range(site.count):
            site.send(
                other, "mixed", "public", *arrays_from(site.index, size), header={"size": size, "é": "\n"}
            )
    sizes = {sender: [] for sender in range(site.count)}
    for _ in range(len(SIZES) * site.count):
        message = await site.receive(None, "mixed")
        for got, sent in zip(
            message.arrays, arrays_from(message.sender, message.header["size"]), strict=True
        ):
            np.testing.assert_array_equal(got, sent, strict=True)
        sizes[message.sender].append(message.header["size"])
    return await fed.gather(declare("orders", "public"), list(sizes.values()))


async def repeat_arrays(fed):
    """Site 0 sends arrays to the three sites of rank 1. Returns their first values, and which are shared."""
    site, size, receivers = fed.site, INLINE_BYTES, (1, 3, 5)
    if site.index == 0:
        first, second, changing = np.full(size, 1.0), np.full(size, 2.0), np.full(size, 3.0)
        for array in (first, second, first):
            for other in receivers:
                site.send(other, "arrays", "public", array)
                site.send(other, "small", "public", np.zeros(1))
        for other in receivers:
            site.send(other, "arrays", "public", changing[:])
            await site.receive(other, "read")
            changing += 1
    got = [(await site.receive(0, "arrays")).arrays[0] for _ in range(4 if site.index in receivers else 0)]
    seen = [[array.min(), array.max(), array.ctypes.data] for array in got]
    if got:
        site.send(0, "read", "public")
    return await fed.gather(declare("seen", "public"), seen)


async def over_two_gibibytes(fed):
    marks = [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**31 + 7]
    if fed.site.index == 1:
        array = np.zeros(2**31 + 8, np.uint8)
        array[marks] = range(1, 7)
        return fed.site.send(0, "large", "public", array)
    (array,) = (await fed.site.receive(1, "large")).arrays
    return [array.size, int(np.count_nonzero(array)), array[marks].tolist()]


async def wait_for_site_0(fed):
    await fed.sum_counts(declare("start"), 1)
    began = time.process_time()
    if fed.site.index == 0:
        time.sleep(1)
    await fed.sum_counts(declare("end"), 1)
    return await fed.gather(declare("processor seconds", "public"), time.process_time() - began)


def on_own_communicators():
    """Two pairs of ranks run apart, and both carry on after one pair's error."""
    everyone = world.communicator()
    options = RunOptions(comm=everyone.Split(everyone.rank // 2), on_warning=lambda text: None)

    async def program(fed):
        if everyone.rank == 1:
            raise InputError("a private cell")
        return await fed.sum_counts(declare("ranks"), everyone.rank)

    try:
        run_sites(2, program, options)
        first = "done"
    except PpdmError as error:
        first = str(error)
    second = run_sites(2, lambda fed: fed.sum_counts(declare("ranks"), everyone.rank), options)
    assert "Sums were masked" in " ".join(second.disclosure)
    return everyone.gather([first, int(*second.results.values())])


def test_messages_of_any_size_arrive_whole_and_in_order(mpiexec):
    assert mpiexec(2, sys.executable, __file__, "exchange").json == [[SIZES] * 3] * 3


def test_an_array_for_many_sites_of_a_rank_travels_once_unless_it_may_have_changed(mpiexec):
    seen = np.array(mpiexec(2, sys.executable, __file__, "repeats").json[1::2])
    assert seen[..., 0].tolist() == seen[..., 1].tolist() == [[1, 2, 1, 3], [1, 2, 1, 4], [1, 2, 1, 5]]
    assert [len(set(addresses)) for addresses in seen[..., 2].T] == [1, 1, 1, 3]


@pytest.mark.slow
def test_a_message_over_two_gibibytes(mpiexec):
    assert mpiexec(2, sys.executable, __file__, "large").json == [2**31 + 8, 6, [1, 2, 3, 4, 5, 6]]


@pytest.mark.slow
def test_a_waiting_rank_leaves_its_core_free(mpiexec):
    assert mpiexec(2, sys.executable, __file__, "wait").json[1] < 0.3


def test_a_script_s_own_communicators_survive_an_error_whose_text_stays_at_its_site(mpiexec):
    assert mpiexec(4, sys.executable, __file__, "own").json == [
        ["site 1 failed while starting; rank 1 has the cause", 1],
        ["site 1: a private cell", 1],
        ["done", 5],
        ["done", 5],
    ]


if __name__ == "__main__":
    if sys.argv[1] == "exchange":
        link.PIECE_BYTES = 100_000
    jobs = {"exchange": (3, exchange), "large": (2, over_two_gibibytes), "wait": (2, wait_for_site_0)}
    jobs["repeats"] = (6, repeat_arrays)
    result = run_sites(*jobs[sys.argv[1]]).results.get(0) if sys.argv[1] in jobs else on_own_communicators()
    if result is not None:
        print(json.dumps(result))
