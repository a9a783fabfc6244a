"""Finite-time consensus: the exact sum modulo 2⁶⁴ in at most log₂ n + 2 rounds, or twice that if long.

Round k is the Laplacian step c_i ← c_i + ½(c_j - c_i) on the matching j = i xor 2^k. Without the halving
it is c_i ← c_i + c_j, which is exact on integers. Sites beyond the largest power of two hand their words to
a partner first, and are told the total last.

Where a few ranks host many sites, time goes by the number of messages and not of rounds. So the cube then
keeps only `FEWEST_CORNERS`, or a corner for each rank, and the other sites add their words up along a tree.

A partner sees the sum of the words of a sub-cube, at first of one site. Only masks make that private.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.sums.consensus import part_like
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Words

# From this length on, halving the vector each round saves more than its second pass costs.
LONG = 1 << 17
FEWEST_CORNERS = 8


async def hypercube_sum(site: Site, topic: str, kind: str, words: Words) -> Words:
    """The sum of all sites' words. The caller gives `words` up."""
    index, levels = site.index, site.count.bit_length()
    corners = min(1 << levels - 1, max(FEWEST_CORNERS, 1 << (site.ranks - 1).bit_length()))
    lowest = max(corners - 1, index).bit_length()
    children = [child for bit in range(lowest, levels) if (child := index + (1 << bit)) < site.count]
    for child in reversed(children):
        words += part_like(words, await site.receive(child, topic))
    if index < corners:
        words = await _sum_corners(site, topic, kind, words, corners)
    else:
        parent = index - (1 << index.bit_length() - 1)
        site.send(parent, topic, kind, words)
        del words
        words = (await site.receive(parent, topic)).arrays[0]
    for child in children:
        site.send(child, topic, "public", words)
    return words


async def _sum_corners(site: Site, topic: str, kind: str, words: Words, corners: int) -> Words:
    """Partners share out a long vector, and swap the finished halves last: under twice its length is sent."""
    partners = [site.index ^ 1 << bit for bit in range(corners.bit_length() - 1)]
    sharing = []
    for partner in partners:
        if words.size >= LONG and partner != partners[-1]:
            lower, upper = words[: words.size // 2], words[words.size // 2 :]
            words, given = (lower, upper) if site.index < partner else (upper, lower)
            site.send(partner, topic, kind, given)
            words += part_like(words, await site.receive(partner, topic))
            sharing.append(partner)
        else:
            site.send(partner, topic, kind, words)
            words = words + part_like(words, await site.receive(partner, topic))
    for partner in reversed(sharing):
        site.send(partner, topic, "public", words)
        other = (await site.receive(partner, topic)).arrays[0]
        words = np.concatenate((words, other) if site.index < partner else (other, words))
    return words
