"""Gather and broadcast along a spanning tree of the graph in use.

Every site on the path to or from site 0 can read the values. So sites with a roster use a star instead, in
which no site relays another's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.network.site import Site


@dataclass(frozen=True)
class Tree:
    """One site's place in a tree whose root is site 0."""

    site: Site
    parent: int | None
    children: tuple[int, ...]

    @classmethod
    def binomial(cls, site: Site) -> Tree:
        """The hypercube's tree: a site's parent is its index without the highest bit."""
        if site.authenticated:
            return cls.star(site)
        index, bits = site.index, site.index.bit_length()
        children = (index + (1 << bit) for bit in range(bits, site.count.bit_length()))
        parent = index - (1 << bits - 1) if index else None
        return cls(site, parent, tuple(child for child in children if child < site.count))

    @classmethod
    def star(cls, site: Site) -> Tree:
        """Every site talks to site 0 directly."""
        return cls(site, 0, ()) if site.index else cls(site, None, tuple(range(1, site.count)))

    @classmethod
    def spanning(cls, site: Site, graph: Graph, parents: dict[int, int | None]) -> Tree:
        if site.authenticated:
            return cls.star(site)
        children = tuple(other for other in graph.neighbours[site.index] if parents[other] == site.index)
        return cls(site, parents[site.index], children)

    async def gather(self, topic: str, value: Any, kind: str) -> list[Any] | None:
        """Every site's value, in site order, at site 0; None elsewhere."""
        # `plain` lists [site, JSON value]; `owners` lists the site of each array.
        plain: list[Any] = []
        owners: list[int] = []
        arrays: list[Any] = []
        if isinstance(value, np.ndarray):
            owners, arrays = [self.site.index], [value]
        else:
            plain = [[self.site.index, value]]
        for child in self.children:
            message = await self.site.receive(child, topic)
            plain += message.header[0]
            owners += message.header[1]
            arrays += message.arrays
        if self.parent is not None:
            self.site.send(self.parent, topic, kind, *arrays, header=[plain, owners])
            return None
        values = dict(plain) | dict(zip(owners, arrays, strict=True))
        return [values[index] for index in range(self.site.count)]

    async def broadcast(self, topic: str, value: Any, kind: str) -> Any:
        """Site 0's value, at every site."""
        if self.parent is not None:
            message = await self.site.receive(self.parent, topic)
            value = message.arrays[0] if message.arrays else message.header
        for child in self.children:
            if isinstance(value, np.ndarray):
                self.site.send(child, topic, kind, value)
            else:
                self.site.send(child, topic, kind, header=value)
        return value
