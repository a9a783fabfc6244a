"""Laplacian consensus on any connected graph, made exact modulo 2⁶⁴.

A round is c_i ← c_i + ε·Σ_j (c_j - c_i) over the neighbours j, with or without Chebyshev's weights, and
every c_i tends to the mean. Words are cut into limbs so short that n·c_i rounds to the exact sum after a
number of rounds that is fixed beforehand.

A neighbour sees this site's words in the first round, and a site that knows the graph can solve the later
rounds for the words of distant sites. Only masks make that private.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import FederationError, PpdmError
from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.federation.sums.fixed_point import join_limbs, split_limbs
from ppdm_mpi.federation.sums.schedule import Schedule
from ppdm_mpi.federation.sums.tree import Tree
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Floats, Words

# Words summed at a time, which bounds the memory for limbs and their history.
BLOCK = 1 << 16


def part_like(own: NDArray[Any], message: Message) -> NDArray[Any]:
    """The array in a peer's message, which NumPy would silently broadcast if it had one entry."""
    if message.arrays[0].shape != own.shape:
        raise FederationError(
            f"cannot sum {message.topic}: sites {message.sender} and {message.to} hold vectors of different "
            "lengths. All ranks must run the same command with the same version of ppdm"
        )
    return message.arrays[0]


@dataclass(frozen=True)
class Consensus:
    site: Site
    schedule: Schedule
    width: int
    rounds: int

    @classmethod
    async def agree(cls, tree: Tree, graph: Graph, accelerated: bool) -> Consensus:
        """Site 0 plans for all, since two machines' eigenvalues may differ in the last bit."""
        plan = None
        if tree.site.index == 0:
            spectrum = graph.spectrum()
            plan = [*spectrum, *Schedule(*spectrum, accelerated).exact_plan(graph.count)]
        low, high, width, rounds = await tree.broadcast("consensus schedule", plan, "public")
        return cls(tree.site, Schedule(low, high, accelerated), width, rounds)

    async def sum(self, topic: str, kind: str, words: Words, neighbours: Sequence[int]) -> Words:
        """The sum of all sites' words."""
        total = np.empty_like(words)
        for start in range(0, words.size, BLOCK):
            limbs = split_limbs(words[start : start + BLOCK], self.width)
            sums = self.site.count * await self.average(topic, kind, limbs, neighbours)
            whole = np.rint(sums)
            if np.abs(sums - whole).max() > 0.375:
                raise PpdmError(f"consensus on {topic!r} did not reach an exact sum; use --graph hypercube")
            total[start : start + BLOCK] = join_limbs(whole, self.width)
        return total

    async def average(self, topic: str, kind: str, state: Floats, neighbours: Sequence[int]) -> Floats:
        """This site's estimate of the mean of all sites' states, after the planned rounds."""
        site, step, before = self.site, self.schedule.step, state
        for weight in self.schedule.weights(self.rounds):
            for other in neighbours:
                site.send(other, topic, kind, state)
            # Differences vanish as the states converge, and so does their rounding error.
            change = (state - before) * ((weight - 1) / (weight * step))
            for other in neighbours:
                change += part_like(state, await site.receive(other, topic)) - state
            change *= weight * step
            before, state = state, np.add(state, change, out=change)
        return state
