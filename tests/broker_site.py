"""One site of a test over a broker: python -m tests.broker_site PROGRAM --broker=URL ... --threads 1"""

import sys
import time

import numpy as np

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.run import run_sites
from ppdm_mpi.network import stop
from tests.helpers import declare


async def add_up(fed):
    return int(await fed.sum_counts(declare("numbers"), fed.site.index + 1))


async def flood(fed):
    """Each site sends each other 34 MB, in 1,700 messages: more than a broker keeps for a slow reader."""
    site, release = fed.site, declare("flood", "public")
    others = [other for other in range(site.count) if other != site.index]

    def messages(sender):
        block = np.random.default_rng(sender).bytes(20_000)
        return (np.frombuffer(block, np.uint8) + np.uint8(number % 251) for number in range(1700))

    await add_up(fed)
    print("begun", flush=True)
    for array in messages(site.index):
        for other in others:
            fed.send(release, other, array)
    for other in others:
        for expected in messages(other):
            (array,) = (await fed.receive(release, other)).arrays
            assert array.tobytes() == expected.tobytes()
    return await add_up(fed)


async def hang(fed):
    await add_up(fed)
    if fed.site.index == 1:
        time.sleep(1000)
    return await add_up(fed)


async def go_on(fed):
    await add_up(fed)
    print("begun", flush=True)
    while await add_up(fed):
        time.sleep(0.05)


if __name__ == "__main__":
    stop.listen()
    name, *flags = sys.argv[1:-2]
    given = dict(flag[2:].split("=") for flag in flags)
    timeout = float(given.pop("timeout", 5 if name == "hang" else 120))
    options = RunOptions(**given, timeout=timeout)
    try:
        print(run_sites(3, globals()[name], options).result)
    except PpdmError as error:
        sys.exit(f"Error: {error}")
