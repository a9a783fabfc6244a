"""One party of the `consensus` benchmark's MPyC sum. Arguments: MPyC's own, then the lengths.

MPyC listens on every interface, so start this only inside a network namespace of its own. It is given its
quickest form of the task: whole arrays, already in fixed point, in blocks that fit in memory.
"""

from __future__ import annotations

import json
import sys
import time

import numpy as np
from mpyc.runtime import mpc

BLOCK = 100_000


async def main(lengths: list[int]) -> None:
    await mpc.start()
    secure = mpc.SecInt(64)
    seconds = {}
    for length in lengths:
        parts = [np.random.default_rng(party.pid).integers(-(2**60), 2**60, length) for party in mpc.parties]
        await mpc.transfer(0)
        began = time.perf_counter()
        totals = []
        for start in range(0, length, BLOCK):
            first, *others = mpc.input(secure.array(parts[mpc.pid][start : start + BLOCK]))
            totals.append(np.array(await mpc.output(sum(others, first)), np.int64))
        seconds[length] = time.perf_counter() - began
        np.testing.assert_array_equal(np.concatenate(totals), sum(parts))
    await mpc.shutdown()
    if mpc.pid == 0:
        print(json.dumps(seconds))


if __name__ == "__main__":
    mpc.run(main([int(word) for word in sys.argv[1:]]))
