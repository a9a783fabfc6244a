"""The chunking of Idé, Raymond and Phan: x_i = Σ_c x_ic, with one consensus for each chunk c.

The sites' places on the graph are shuffled for each chunk. With q = mean degree/(n - 1), some one site is a
given site's neighbour for all N_c chunks with probability at most (n - 1)·q^N_c. Chunks are uniform modulo
2⁶⁴, so they cost no digits, and any N_c - 1 of them say nothing about x_i.

The bound counts first messages only. A site that knows the shuffled graphs, as every site here does, can
solve the later rounds for other sites' chunks, and a reader of the wire sees them all.
"""

from __future__ import annotations

import math
import secrets
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.federation.sums.consensus import Consensus
from ppdm_mpi.federation.sums.masks import random_words
from ppdm_mpi.federation.sums.tree import Tree
from ppdm_mpi.numerics.arrays import Ints, Words


def breach_bound(graph: Graph, chunks: int) -> float:
    others = graph.count - 1
    return others * (graph.mean_degree / others) ** chunks


def chunks_needed(graph: Graph, breach: float) -> int:
    """The fewest chunks whose bound is at most `breach`, on a graph that is not complete."""
    others = graph.count - 1
    return math.ceil((math.log(breach) - math.log(others)) / math.log(graph.mean_degree / others))


def shuffles(count: int, chunks: int, seed: int) -> list[tuple[Ints, Ints]]:
    """For each chunk, the site at each place of the graph and the place of each site."""
    rng = np.random.default_rng(seed)
    orders = (rng.permutation(count) for _ in range(chunks))
    return [(order, np.argsort(order)) for order in orders]


def shuffled_neighbours(graph: Graph, orders: list[tuple[Ints, Ints]], index: int) -> list[list[int]]:
    return [[int(sites[place]) for place in graph.neighbours[places[index]]] for sites, places in orders]


def describe_chunks(graph: Graph, chunks: int) -> str:
    return (
        f"Sums were split into {chunks} random chunks. The probability that one neighbour received all of a "
        f"given site's chunks is at most {breach_bound(graph, chunks):.2g}. That bound leaves out colluding "
        "sites, readers of the wire, and the later consensus rounds, from which one curious site can solve "
        "for the other sites' parts. --privacy masks protects against these."
    )


@dataclass(frozen=True)
class Chunks:
    """One site's neighbours for each chunk.

    The shuffles are drawn once a run, so that the bound covers all of its sums together.
    """

    consensus: Consensus
    neighbours: list[list[int]]

    @classmethod
    async def agree(cls, tree: Tree, graph: Graph, consensus: Consensus, breach: float) -> Chunks:
        site = tree.site
        # The run's own seed would give the same neighbours in every run, and leave nothing to chance.
        plan = [chunks_needed(graph, breach), secrets.token_hex(16)] if site.index == 0 else None
        chunks, seed = await tree.broadcast("chunk shuffles", plan, "public")
        orders = site.shared(("shuffles", seed), lambda: shuffles(site.count, chunks, int(seed, 16)))
        return cls(consensus, shuffled_neighbours(graph, orders, site.index))

    async def sum(self, topic: str, words: Words) -> Words:
        """The sum of all sites' words. The caller gives `words` up."""
        total = np.zeros_like(words)
        for neighbours in self.neighbours[:-1]:
            chunk = random_words(words.size)
            words -= chunk
            total += await self.consensus.sum(topic, "chunk", chunk, neighbours)
        total += await self.consensus.sum(topic, "chunk", words, self.neighbours[-1])
        return total
