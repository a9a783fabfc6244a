"""Communication graphs: undirected, without loops, on the sites 0 … n - 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Edge = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    """Each site's neighbours, in ascending order."""

    neighbours: tuple[tuple[int, ...], ...]

    @classmethod
    def from_edges(cls, count: int, edges: Iterable[Edge]) -> Graph:
        """Loops and repeated edges are dropped."""
        adjacent: list[set[int]] = [set() for _ in range(count)]
        for a, b in edges:
            if a != b:
                adjacent[a].add(b)
                adjacent[b].add(a)
        return cls(tuple(tuple(sorted(sites)) for sites in adjacent))

    @property
    def count(self) -> int:
        return len(self.neighbours)

    @property
    def mean_degree(self) -> float:
        return sum(map(len, self.neighbours)) / self.count

    @property
    def is_complete(self) -> bool:
        return all(len(sites) == self.count - 1 for sites in self.neighbours)

    def parents(self) -> dict[int, int | None]:
        """The breadth-first tree from site 0. Sites that cannot be reached are absent."""
        parents: dict[int, int | None] = {0: None}
        queue = [0]
        for site in queue:
            for other in self.neighbours[site]:
                if other not in parents:
                    parents[other] = site
                    queue.append(other)
        return parents

    def spectrum(self) -> tuple[float, float]:
        """λ₂ and λ_max of the Laplacian of a connected graph with at least two sites."""
        laplacian = np.diag([float(len(sites)) for sites in self.neighbours])
        for site, others in enumerate(self.neighbours):
            laplacian[site, list(others)] = -1.0
        eigenvalues = np.linalg.eigvalsh(laplacian)
        return float(eigenvalues[1]), float(eigenvalues[-1])


def cycle(count: int) -> Graph:
    return Graph.from_edges(count, _tour(list(range(count))))


def inverse_chord(count: int) -> Graph:
    """The cycle, with a chord from x to 1/x modulo the first prime ≥ count where both ends are sites."""
    prime = next(p for p in itertools.count(max(count, 2)) if _is_prime(p))
    chords = [(x, inverse) for x in range(1, count) if (inverse := pow(x, -1, prime)) < count]
    return Graph.from_edges(count, _tour(list(range(count))) + chords)


def random_regular(count: int, seed: int) -> Graph:
    """Two random tours with no edge in common: 4-regular and connected. Complete up to five sites."""
    if count <= 5:
        return Graph.from_edges(count, itertools.combinations(range(count), 2))
    rng = np.random.default_rng(seed)
    while True:
        first, second = (_tour(rng.permutation(count).tolist()) for _ in range(2))
        graph = Graph.from_edges(count, first + second)
        if graph.mean_degree == 4:
            return graph


def _tour(order: list[int]) -> list[Edge]:
    return list(zip(order, order[1:] + order[:1], strict=True))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
