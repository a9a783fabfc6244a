"""Consensus on the complete graph, where one Laplacian step of size 1/n gives every site the mean.

Among a few sites that is the quickest exact sum, since distant sites' time goes by rounds of messages. A long
vector takes two rounds and fewer bytes: each site adds up one piece of it, and hands that out.

Every site sees every other's words, so this is only for masked ones.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.sums.consensus import part_like
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Words

#: With more sites, the messages cost more than the hypercube's further rounds.
MOST_SITES = 8
LONG = 1 << 14


async def complete_sum(site: Site, topic: str, kind: str, words: Words) -> Words:
    """The sum of all sites' words. The caller gives `words` up."""
    others = [other for other in range(site.count) if other != site.index]
    shared_out = words.size >= LONG and site.count > 2
    pieces = np.array_split(words, site.count) if shared_out else [words] * site.count
    for other in others:
        site.send(other, topic, kind, pieces[other])
    total = pieces[site.index].copy()
    for other in others:
        total += part_like(total, await site.receive(other, topic))
    if not shared_out:
        return total
    pieces[site.index] = total
    for other in others:
        site.send(other, topic, "public", total)
    for other in others:
        pieces[other] = part_like(pieces[other], await site.receive(other, topic))
    return np.concatenate(pieces)
