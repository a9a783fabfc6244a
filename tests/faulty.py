"""`ppdm` with one more command, which makes two runs and has one rank misbehave.

python faulty.py ACTION RANK MOMENT [RUN FLAG...]
"""

import atexit
import os
import signal
import sys
import time

import click
import numpy as np

from ppdm_mpi import __main__
from ppdm_mpi.cli import main
from ppdm_mpi.cli.options import run_options
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.jobs.run import run_sites
from ppdm_mpi.network.mpi import deadline, meeting
from ppdm_mpi.network.mpi.launchers import launcher
from ppdm_mpi.numerics.lapack import cholesky
from tests.helpers import declare

SITES, STEPS = 4, 12
ACTION, RANK, MOMENT, *FLAGS = sys.argv[1:]


def throw(error):
    raise error


def factorise(seconds):
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        cholesky(np.eye(2000))


ACTIONS = {
    "refuse": lambda: throw(InputError("a bad cell", file="own.csv", line=7)),
    "misuse": lambda: throw(click.UsageError("a bad flag")),
    "crash": lambda: 1 / 0,
    "exit": lambda: sys.exit(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "interrupt": lambda: os.kill(os.getpid(), signal.SIGINT),
    "usr1": lambda: os.kill(os.getpid(), signal.SIGUSR1),
    "hang": lambda: time.sleep(1000),
    "wait": lambda: None,
    "factorise": lambda: factorise(2.5),
    "refuse-amid-work": lambda: factorise(1000) if launcher().rank == 0 else ACTIONS["refuse"](),
}


def reach(moment):
    if moment == MOMENT and RANK in ("all", str(launcher().rank)):
        ACTIONS[ACTION]()


async def count_up(fed):
    """x ← Σ (x + site) mod 1,000, for STEPS steps. Returns x and the step at which this run began."""
    fed.checkpoint.bind({})
    fed.site.enter("counting")
    state = await resume(fed, "count") or {"step": 0, "x": 0}
    first = state["step"]
    while (step := state["step"]) < STEPS:
        (fed.checkpoint.hold if step % 5 else fed.checkpoint.save)("count", state, step)
        if step == 7:
            time.sleep(0.3)
            reach("during")
            if ACTION == "wait" and str(launcher().rank) == RANK:
                await fed.site.receive(None, "what nobody sends")
            fed.site.progress(step, STEPS)
        total = await fed.sum_counts(declare("x"), state["x"] + fed.site.index)
        state = {"step": step + 1, "x": int(total) % 1000}
    return state["x"], first


@click.command()
@run_options
def faulty(run):
    reach("before")
    outcome = run_sites(SITES, count_up, run)
    reach("between")
    run_sites(SITES, lambda fed: fed.sum_counts(declare("ones"), 1), run)
    reach("after")
    if outcome.leads:
        print(*outcome.results[0])


if __name__ == "__main__":
    deadline.LEAST_PATIENCE = float(os.environ.get("LEAST_PATIENCE", deadline.LEAST_PATIENCE))
    leave = meeting.leave
    meeting.leave = lambda status: (reach("shutdown"), leave(status))
    atexit.register(reach, "exit")
    main.COMMANDS["faulty"] = "faulty"
    main.FEDERATED.append(("faulty",))
    sys.modules["ppdm_mpi.cli.faulty"] = sys.modules[__name__]
    sys.argv[1:] = ["faulty", "--quiet", *FLAGS]
    __main__.main()
