"""Pairwise masks that cancel in the sum.

Site i adds m_i = Σ_{j > i} s_ij - Σ_{j < i} s_ij modulo 2⁶⁴ over its partners j, so that Σ_i m_i = 0.
s_ij is an AES-128-CTR stream under a key that i and j derive by X25519 and HKDF-SHA256. Keys are new in
every run, and no word of a stream is used twice.

Only public keys are sent. Sites that pool what they saw learn the sum of the other sites' words and no
more, as long as those other sites stay connected through their partners. Without a roster, site 0 hands
out the keys and nothing authenticates them, so this holds against readers of the wire and not against
writers. With a roster, each key comes from its owner over their authenticated session.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from ppdm_mpi.federation.sums.fixed_point import TILE
from ppdm_mpi.federation.sums.tree import Tree
from ppdm_mpi.numerics.arrays import Words

# Short sums draw on a stock of this many mask words, which spreads the cost of a call for each partner.
STOCK = 1 << 11

_ZEROS = memoryview(bytes(8 * TILE))


def random_words(size: int) -> Words:
    """Uniform words from the operating system."""
    return np.frombuffer(os.urandom(8 * size), np.uint64)


def mask_degree(count: int) -> int:
    """Each site's number of partners: all others up to 17 sites, then 16 or 2·⌈log₂ n⌉ if that is more."""
    return min(count - 1, max(16, 2 * (count - 1).bit_length()))


def mask_partners(index: int, count: int) -> list[int]:
    """The nearest sites on a ring. This Harary graph stays connected without any `mask_degree` - 1 sites."""
    reach = (mask_degree(count) + 1) // 2
    return sorted({(index + offset) % count for offset in range(-reach, reach + 1)} - {index})


def describe_masks(count: int) -> str:
    start = "Sums were masked: all sites learn each total and its order of magnitude"
    if count == 2:
        return f"{start}. With two sites, a total tells each the other's part."
    colluders = mask_degree(count) - 1
    if colluders == 1:
        return f"{start}. No site alone learns another's part, but any two together learn the third's."
    return f"{start}. A site's part stays hidden even if up to {colluders} of the {count} sites collude."


async def _exchange_keys(tree: Tree, own: NDArray[np.uint8]) -> Any:
    """The public keys of this site and of its partners, indexed by site."""
    site = tree.site
    if not site.authenticated:
        gathered = await tree.gather("public keys", own, "public")
        return await tree.broadcast("public keys", gathered and np.stack(gathered), "public")
    keys, partners = {site.index: own}, mask_partners(site.index, site.count)
    for other in partners:
        site.send(other, "public keys", "public", own)
    for other in partners:
        (keys[other],) = (await site.receive(other, "public keys")).arrays
    return keys


class Masks:
    """One site's running mask. All sites must apply theirs to vectors of the same lengths, in one order."""

    def __init__(self, streams: list[tuple[np.ufunc, CipherContext]]) -> None:
        self._streams = streams
        self._stock: Words = np.empty(0, np.uint64)

    @classmethod
    async def agree(cls, tree: Tree) -> Masks:
        index, count = tree.site.index, tree.site.count
        secret = X25519PrivateKey.generate()
        own = np.frombuffer(secret.public_key().public_bytes_raw(), np.uint8)
        keys = await _exchange_keys(tree, own)
        streams: list[tuple[np.ufunc, CipherContext]] = []
        for other in mask_partners(index, count):
            shared = secret.exchange(X25519PublicKey.from_public_bytes(keys[other].tobytes()))
            context = b"ppdm masks" + keys[min(index, other)].tobytes() + keys[max(index, other)].tobytes()
            key = HKDF(SHA256(), 16, None, context).derive(shared)
            # The key serves this one stream, so the counter may start at zero.
            stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
            streams.append((np.add if index < other else np.subtract, stream))
        return cls(streams)

    def apply(self, words: Words) -> None:
        """Add the mask's next words in place."""
        if words.size > STOCK // 2:
            self._add_streams(words)
            return
        if words.size > self._stock.size:
            self._stock = np.zeros(STOCK, np.uint64)
            self._add_streams(self._stock)
        words += self._stock[: words.size]
        self._stock = self._stock[words.size :]

    def _add_streams(self, words: Words) -> None:
        # `update_into` may ask for one AES block more than it writes.
        buffer = np.empty(8 * min(words.size, TILE) + 16, np.uint8)
        for start in range(0, words.size, TILE):
            tile = words[start : start + TILE]
            zeros, mask = _ZEROS[: tile.nbytes], buffer[: tile.nbytes].view("<u8")
            for combine, stream in self._streams:
                stream.update_into(zeros, buffer.data)
                combine(tile, mask, out=tile)
