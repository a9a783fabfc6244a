"""One site's handle on the federation: exact sums, gather, broadcast and direct messages.

Each takes a declared release, and passes it through the site's door before anything is sent.

Every sum is Σ_i x_i in fixed point modulo 2⁶⁴, so its bits are the same at every site, on every graph and in
every privacy mode. All sites learn the total. What else they can learn depends on the mode: see `masks`,
`chunks`, and for sums in the clear `hypercube` and `consensus`.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdm_mpi.errors import FederationError, InputError, PpdmError
from ppdm_mpi.federation.budget import Charge
from ppdm_mpi.federation.checkpoints import Checkpoint
from ppdm_mpi.federation.door import Door
from ppdm_mpi.federation.graphs import Graph
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.sums import complete, fixed_point
from ppdm_mpi.federation.sums.chunks import Chunks, chunks_needed, describe_chunks
from ppdm_mpi.federation.sums.consensus import Consensus
from ppdm_mpi.federation.sums.hypercube import hypercube_sum
from ppdm_mpi.federation.sums.masks import Masks, describe_masks, mask_degree, random_words
from ppdm_mpi.federation.sums.tree import Tree
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Floats, Ints, Words

# The exponents that the first scale round asks about: each usual one, and every 64th of the rest.
_THRESHOLDS = np.union1d(
    np.arange(-32, 48), np.arange(fixed_point.LOWEST_EXPONENT, fixed_point.HIGHEST_EXPONENT + 1, 64)
)


class Federation:
    """All sites must make the same sums, gathers and broadcasts in the same order, with the same shapes."""

    def __init__(
        self,
        site: Site,
        terms: Terms,
        checkpoint: Checkpoint | None = None,
        policy: Policy | None = None,
        dry_run: bool = False,
    ) -> None:
        self.site = site
        self.terms = terms
        self.seed = terms.seed
        self.min_rows = terms.min_rows
        #: Whether the limits on detail apply. See `limits`.
        self.limited = site.count > 1 and not terms.allow_row_sharing
        #: The rows that a site isolates by taking these totals from others of the run, as of another fold.
        #: It limits the features that those totals have in common.
        self.ceiling = UNLIMITED
        #: Whether other totals of the run lack one site each, so that every site's own rows are isolable.
        self.sites_apart = False
        self.checkpoint = Checkpoint() if checkpoint is None else checkpoint
        self.door = Door(site, terms, policy or Policy())
        self.dry_run = dry_run
        self._add: Callable[[str, Words], Awaitable[Words]] | None = None

    @property
    def mask_partners(self) -> int:
        """The sites with which each shares a mask. All of them would have to collude to see its part."""
        return mask_degree(self.site.count)

    async def sum(self, release: Release, values: ArrayLike, bound: ArrayLike | None = None) -> Floats:
        """The sum over sites. With n sites, each term is rounded by at most n·2⁻⁶² of the bound.

        `bound` is a public bound on the magnitude of every site's entries: a scalar, or an array that
        broadcasts. Without it, one more round finds the power of two above the largest entry at any site.
        """
        self.door.admit(release)
        topic = release.topic
        array = np.asarray(values, np.float64)
        flat = array.reshape(-1)
        largest = _largest(topic, flat)
        limit = None if bound is None else _checked_bound(topic, array, largest, bound)
        if self.site.count == 1 or flat.size == 0:
            return array.copy()
        if limit is None:
            limit = math.ldexp(0.5, await self._largest_exponent(topic, largest))
        scale = fixed_point.scale_for(limit, self.site.count)
        words = await self._sum_words(topic, fixed_point.encode(flat, scale))
        try:
            with np.errstate(over="raise"):
                return fixed_point.decode(words, scale).reshape(array.shape)
        except FloatingPointError:
            raise _overflow(topic) from None

    async def sum_counts(self, release: Release, values: ArrayLike, short: bool = False) -> Ints:
        """The exact sum of integers. `short` promises that it stays below 2³¹, and sends two to a word."""
        self.door.admit(release)
        topic = release.topic
        array = np.asarray(values)
        if array.size == 0:
            return array.astype(np.int64)
        if array.dtype.kind not in "biu":
            raise TypeError(f"{topic}: counts must be integers, not {array.dtype}")
        if short and self.site.count > 1:
            words = await self._sum_words(topic, fixed_point.pack_pairs(array.reshape(-1)))
            return fixed_point.unpack_pairs(words, array.size).reshape(array.shape)
        bits = fixed_point.value_bits(self.site.count)
        if max(int(array.max()), -int(array.min())) >> bits:
            raise InputError(f"cannot sum {topic}: a count reaches 2^{bits}, so the total might not fit")
        counts = array.astype(np.int64, order="C")
        if self.site.count == 1:
            return counts
        words = await self._sum_words(topic, counts.reshape(-1).view(np.uint64))
        return words.astype(np.int64).reshape(array.shape)

    async def sum_charged(self, release: Release, part: Ints, charge: Charge) -> Ints:
        """The sum of parts that hold their noise; see `noise`. No size of a part can make it fail."""
        self.door.admit_charged(release, charge)
        if self.site.count == 1:
            return part
        words = await self._sum_words(release.topic, part.flatten().view(np.uint64))
        return words.astype(np.int64).reshape(part.shape)

    async def sum_exact(self, release: Release, values: ArrayLike) -> Floats:
        """The correctly rounded sum, whatever the magnitudes. It sends 67 words for each entry.

        Sites learn the total before it is rounded, whose last digits are those of the smallest term.
        """
        self.door.admit(release)
        topic = release.topic
        array = np.asarray(values, np.float64)
        flat = array.reshape(-1)
        _largest(topic, flat)
        if self.site.count == 1 or flat.size == 0:
            return array.copy()
        noise = random_words(flat.size * fixed_point.WIDE_LIMBS)
        words = await self._sum_words(topic, fixed_point.encode_wide(flat, noise, self.site.count))
        try:
            return fixed_point.decode_wide(words).reshape(array.shape)
        except OverflowError:
            raise _overflow(topic) from None

    async def any(self, release: Release, marks: ArrayLike) -> NDArray[np.bool_]:
        """Whether any site has set each mark.

        A site adds a random word for each of its marks, so a total shows neither which sites set it nor how
        many. A site can take its own words out, and so learns the answer for the others.
        """
        self.door.admit(release)
        return await self._any(release.topic, np.asarray(marks, bool))

    async def gather(self, release: Release, value: Any) -> list[Any] | None:
        """Every site's value (JSON or one array) at site 0, and None elsewhere. Sites on the way see it."""
        self.door.admit(_readable(release))
        return await self._tree.gather(release.topic, value, release.kind)

    async def broadcast(self, release: Release, value: Any) -> Any:
        """Site 0's value (JSON or one array), at every site."""
        self.door.admit(_readable(release))
        return await self._tree.broadcast(release.topic, value, release.kind)

    def send(self, release: Release, to: int, *arrays: NDArray[Any], header: Any = None) -> None:
        """Post a message to one site, without waiting. The arrays become read-only."""
        self.door.check(_readable(release))
        self.door.record_once(release)
        self.site.send(to, release.topic, release.kind, *arrays, header=header)

    async def receive(self, release: Release, sender: int | None) -> Message:
        """The oldest unread message on the release's topic from `sender`, or from anyone if that is None."""
        return await self.site.receive(sender, release.topic)

    def record(self, release: Release) -> None:
        """Check and log a release that is no message of its own, such as what the model file holds."""
        self.door.check(release)
        self.door.record_once(release)

    def allows(self, release: Release) -> bool:
        """Whether an optional release may be made. Once the sites have consented, all get the same answer."""
        planned = self.door.planned
        return self.door.objection(release) is None if planned is None else release.key in planned

    def warn_of_risk(self, risk: str, remedy: str) -> None:
        """Warn of a grave risk that all sites know of. It leads the closing statement and the audit."""
        self.site.announce(f"{risk}. {remedy}")
        self.site.ledger.warning(self.site.index, f"{risk[0].upper()}{risk[1:]}.")

    def note_own_risk(self, risk: str) -> None:
        """Note a grave risk to this site in its own ledger. No other site learns of it."""
        self.site.ledger.warning(self.site.index, f"Site {self.site.index} {risk}.", shared=False)

    async def _largest_exponent(self, topic: str, largest: float) -> int:
        """The least e with every site's `largest` below 2^e. Each site also learns it for the others."""
        own = math.frexp(largest)[1] if largest else fixed_point.LOWEST_EXPONENT
        thresholds, scale = _THRESHOLDS, Release(f"{topic} (scale)", _MAGNITUDES)
        self.door.record_once(scale)
        while True:
            passed = np.count_nonzero(await self._any(scale.topic, thresholds < own))
            if passed == 0 or thresholds[passed] - thresholds[passed - 1] == 1:
                return int(thresholds[passed])
            thresholds = np.arange(thresholds[passed - 1], thresholds[passed] + 1)

    async def _any(self, topic: str, marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.site.count == 1 or marks.size == 0:
            return marks
        total = await self._sum_words(topic, random_words(marks.size) * marks.reshape(-1))
        return np.asarray(total != 0).reshape(marks.shape)

    async def _sum_words(self, topic: str, words: Words) -> Words:
        if self._add is None:
            self._add = await self._connect()
        return await self._add(topic, words)

    async def _connect(self) -> Callable[[str, Words], Awaitable[Words]]:
        """Agree on what sums need, say what they will disclose, and return the function that sums words."""
        site, terms, graph, tree = self.site, self.terms, self._graph, self._tree
        # glibc hands freed blocks back to the kernel until it has seen a larger one freed. Without this
        # block, faulting the buffers in again triples the time of each sum of 100,000 values.
        np.empty(1 << 20)
        for risk in terms.risks:
            site.ledger.warning(site.index, risk)
        if graph is not None:
            self.record(_SCHEDULE)
            consensus = await Consensus.agree(tree, graph, terms.step == "chebyshev")
            if terms.privacy == "chunks":
                sentence = describe_chunks(graph, chunks_needed(graph, terms.breach))
                self.record(Release("chunk shuffles", sentence, "public", rows="none"))
                return (await Chunks.agree(tree, graph, consensus, terms.breach)).sum
        masks = None
        if terms.privacy == "masks":
            self.record(Release("public keys", describe_masks(site.count), "public", rows="none"))
            masks = await Masks.agree(tree)
        kind = "unmasked" if masks is None else "masked"

        def add(topic: str, words: Words) -> Awaitable[Words]:
            if masks is not None:
                masks.apply(words)
            if graph is None:
                few = masks is not None and site.count <= complete.MOST_SITES
                return (complete.complete_sum if few else hypercube_sum)(site, topic, kind, words)
            return consensus.sum(topic, kind, words, graph.neighbours[site.index])

        return add

    @cached_property
    def _graph(self) -> Graph | None:
        def build() -> Graph | None:
            self.terms.check(self.site.count)
            return self.terms.build_graph(self.site.count)

        return self.site.shared(("graph", self.terms), build)

    @cached_property
    def _tree(self) -> Tree:
        graph = self._graph
        if graph is None:
            return Tree.binomial(self.site)
        return Tree.spanning(self.site, graph, self.site.shared(("tree", self.terms), graph.parents))


_SCHEDULE = Release(
    "consensus schedule", "Site 0 planned the consensus rounds for all.", "public", rows="none"
)
_MAGNITUDES = "For sums without a public bound, all sites learned the power of two above the largest part."


def _readable(release: Release) -> Release:
    """Only a sum can be masked, and the ledger must not say so of anything else."""
    if getattr(release, "kind", None) in ("masked", "chunk"):
        raise PpdmError(f"{release.topic!r} is declared as a sum, but would be sent as it is")
    return release


def _largest(topic: str, flat: Floats) -> float:
    """The largest magnitude. NaN and infinity are refused."""
    largest = float(max(flat.max(), -flat.min())) if flat.size else 0.0
    if not math.isfinite(largest):
        raise InputError(f"cannot sum {topic}: this site's part holds NaN or infinity")
    return largest


def _checked_bound(topic: str, array: Floats, largest: float, bound: ArrayLike) -> float | Floats:
    """The bound as a scalar or for each entry. A value beyond it is refused."""
    limit = np.asarray(bound, np.float64)
    _largest(f"{topic} (bound)", limit.reshape(-1))
    if not (np.all(np.abs(array) <= limit) if limit.ndim else largest <= limit):
        raise InputError(f"cannot sum {topic}: this site's part exceeds the bound that all sites agreed on")
    return np.broadcast_to(limit, array.shape).reshape(-1) if limit.ndim else float(limit)


def _overflow(topic: str) -> FederationError:
    return FederationError(f"cannot sum {topic}: the total is too large for a 64-bit float")
