"""Rounds against sites on each graph, and the masked sum against Allreduce, MPyC and Paillier."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.harness import VALUES, command
from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sums.schedule import Schedule
from ppdm_mpi.federation.terms import GRAPHS, STEPS, Terms
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.network.site import Site

SITES = (7, 13, 31, 61, 127, 251, 503, 1009)
TOLERANCE = 1e-6
PARTIES = 4
HERE = Path(__file__).parent


def run(quick: bool = False) -> dict[str, Any]:
    lengths = [100_000] if quick else [100_000, 4_000_000]
    mpi = {ranks: against_allreduce(ranks, lengths, 5 if quick else 21) for ranks in (2, PARTIES)}
    return {
        "rounds": rounds_against_sites(SITES[:4] if quick else SITES),
        "allreduce": mpi,
        "mpyc": against_mpyc(lengths, mpi[PARTIES]),
        "paillier": against_paillier(10 if quick else 100),
    }


def rounds_against_sites(counts: tuple[int, ...]) -> dict[str, Any]:
    """Rounds until the distance from the mean is TOLERANCE of what it was: as planned, and as observed."""
    graphs: dict[str, Any] = {}
    for name in GRAPHS[1:]:
        graphs[name] = {step: {"planned": [], "observed": []} for step in STEPS}
        for count in counts:
            graph = Terms(graph=name).build_graph(count)
            assert graph is not None
            spectrum = graph.spectrum()
            for step, rounds in graphs[name].items():
                schedule = Schedule(*spectrum, accelerated=step == "chebyshev")
                rounds["planned"].append(schedule.rounds(TOLERANCE))
                rounds["observed"].append(observed_rounds(graph, schedule))
    return {"sites": list(counts), "graphs": graphs, "hypercube": [hypercube_rounds(n) for n in counts]}


def observed_rounds(graph: Graph, schedule: Schedule) -> int:
    """Iterate from random values, with all sites' states in one vector."""
    from scipy import sparse

    ends = [(site, other) for site, others in enumerate(graph.neighbours) for other in others]
    adjacency = sparse.csr_matrix((np.ones(len(ends)), tuple(np.transpose(ends))))
    mixing = (sparse.identity(graph.count) - schedule.step * sparse.csgraph.laplacian(adjacency)).tocsr()
    start = np.random.default_rng(0).normal(size=graph.count)
    before = state = (start - start.mean()) / np.linalg.norm(start - start.mean())
    for done, weight in enumerate(schedule.weights(schedule.rounds(TOLERANCE)), 1):
        before, state = state, before + weight * (mixing @ state - before)
        if state @ state <= TOLERANCE**2:
            return done
    raise AssertionError("the planned rounds were too few")


def hypercube_rounds(count: int) -> int:
    """The most messages that a site on its own rank sends or receives in turn during a short sum."""
    sent: list[Any] = []
    terms = Terms(privacy="none")
    with patch.object(Site, "ranks", count):
        simulate(count, lambda site: Federation(site, terms).sum_counts(VALUES, [1]), on_send=sent.append)
    # Site 0 sends once a round, except in the round in which it takes a surplus site's part.
    return sum(message.sender == 0 for message in sent) + (count & count - 1 != 0)


def against_allreduce(ranks: int, lengths: list[int], repeats: int) -> dict[str, dict[str, float]]:
    worker = [sys.executable, HERE / "consensus_ranks.py", repeats, *lengths]
    seconds = _json_from(["mpiexec", "-n", ranks, *worker])
    return {
        length: {**each, "times_allreduce": each["masked"] / each["allreduce"]}
        for length, each in seconds.items()
    }


def against_mpyc(lengths: list[int], ours: dict[str, dict[str, float]]) -> dict[str, Any]:
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return {"skipped": "MPyC listens on every interface, and a network namespace needs root"}
    script = f'ip link set lo up && for i in $(seq 0 {PARTIES - 1}); do "$@" -I$i & done; wait'
    party = ["timeout", 900, sys.executable, HERE / "consensus_mpyc.py", "--no-log", f"-M{PARTIES}", *lengths]
    seconds = _json_from(["unshare", "--net", "sh", "-c", script, "sh", *party])
    return {
        length: {"seconds": spent, "times_masked": spent / ours[length]["masked"]}
        for length, spent in seconds.items()
    }


def against_paillier(length: int) -> dict[str, float]:
    """CPU seconds for all parties together, in one process, with keys made beforehand on both sides."""
    from phe import paillier

    parts = np.random.default_rng(0).uniform(-1, 1, (PARTIES, length))
    public, private = paillier.generate_paillier_keypair(n_length=2048)
    began = time.process_time()
    totals = [private.decrypt(sum(map(public.encrypt, column))) for column in parts.T.tolist()]
    theirs = time.process_time() - began

    async def program(fed: Federation, repeats: int = 200) -> float:
        np.testing.assert_allclose(await fed.sum(VALUES, parts[fed.site.index]), totals, atol=1e-14)
        began = time.process_time()
        for _ in range(repeats):
            await fed.sum(VALUES, parts[fed.site.index])
        return (time.process_time() - began) / repeats

    ours = max(simulate(PARTIES, lambda site: program(Federation(site, Terms()))))
    return {"length": length, "seconds": theirs, "masked": ours, "times_masked": theirs / ours}


def plot(result: dict[str, Any], folder: Path) -> None:
    from matplotlib.figure import Figure

    rounds = result["rounds"]
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for colour, (name, steps) in zip(
        ("#0072b2", "#d55e00", "#009e73"), rounds["graphs"].items(), strict=True
    ):
        for step, style in (("plain", "s--"), ("chebyshev", "o-")):
            label = f"{name}, {step}"
            axes.loglog(rounds["sites"], steps[step]["planned"], style, color=colour, ms=4, label=label)
    axes.loglog(rounds["sites"], rounds["hypercube"], "o-", color="black", ms=4, label="hypercube (exact)")
    axes.set_xticks(rounds["sites"], [f"{count:,}" for count in rounds["sites"]])
    axes.minorticks_off()
    axes.set(xlabel="Sites", ylabel="Rounds", title="Consensus rounds to a relative error of $10^{-6}$")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(folder / "consensus-rounds.png", dpi=110)


def _json_from(words: list[Any]) -> Any:
    return json.loads(command(*words)["output"])
