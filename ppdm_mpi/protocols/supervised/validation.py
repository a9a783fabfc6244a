"""The mutual validation cycle: S[i, j] is the share of site j's rows that module i classifies correctly.

Each site sends its module to whoever asks, takes whichever modules have arrived, counts their hits on its own
rows and sends the rates back. There is no barrier. A site asks for a few modules at a time, which bounds
those that it holds. Every site sees every module, and learns its own module's rate at every site.
"""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import ONE_SITE, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.classifier import module_outputs, module_winners, row_chunks
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.network.message import Message
from ppdm_mpi.protocols.supervised.results import Problem

# One topic, since a site takes whichever of these messages comes first.
_TOPIC = "mutual validation"
REQUEST = Release(_TOPIC, "The sites asked each other for their modules.", "public", ONE_SITE, rows="none")
BASIS_MODULE = Release(
    _TOPIC,
    "Every site's module went to every other site. A module holds no rows, but a small site's rows can be "
    "worked out from it.",
    "module",
    rows="site",
)
EXACT_MODULE = Release(_TOPIC, "Every site's training rows went to every other site.", "rows")
RATE = Release(
    _TOPIC, "Each site learned its module's hit rate at every site.", "rate", ONE_SITE, rows="site"
)
#: Basis modules that share one pass over the kernel, unless they would hold more than BATCH_VALUES numbers.
BATCH = 32
BATCH_VALUES = 1 << 21
SAVE_SECONDS = 5.0


@dataclass(frozen=True)
class Validation:
    #: This site's row of S (L,). Rated by class (L, 1 + C): then the recalls follow, NaN where withheld.
    rates: Floats
    #: This site's module's hits on its own rows of each class.
    own_hits: Floats
    #: Every module's outputs on this site's sampled rows, (n, L, C).
    outputs: Floats


def releases(exact: bool) -> tuple[Release, ...]:
    return EXACT_MODULE if exact else BASIS_MODULE, RATE, REQUEST


def send_module(fed: Federation, release: Release, to: int, module: KernelModel) -> None:
    """A release of rows takes the module's centres along."""
    fed.send(release, to, module.weights, *[module.centres] * (release.kind == "rows"))


def module_in(message: Message, own: KernelModel) -> KernelModel:
    """The module that `send_module` sent. It has the basis and σ of this site's own."""
    weights, centres = (*message.arrays, own.centres)[:2]
    return KernelModel(centres, weights, own.sigma)


async def validate(fed: Federation, problem: Problem, module: KernelModel) -> Validation:
    site, me, L, exact = fed.site, fed.site.index, fed.site.count, problem.settings.exact
    site.enter("validating the modules")
    # Logged in one order, whichever message comes first, and also if a checkpoint spares this site a message.
    for release in releases(exact) if L > 1 else ():
        fed.record(release)
    tally = _Tally(fed, problem)
    others = [(me - distance) % L for distance in range(1, L)]
    for other in others:
        if tally.done[other]:
            fed.send(RATE, other, tally.rates([other])[0])
    unasked = deque(other for other in others if not tally.done[other])
    arrived = {} if tally.done[me] else {me: module}
    batch = 1 if exact else max(1, min(BATCH, BATCH_VALUES // module.weights.size))
    rates, unrated, asked = np.empty_like(tally.rates(list(range(L)))), L - 1, 0

    while True:
        while unasked and asked + len(arrived) < max(4, 2 * batch):
            fed.send(REQUEST, unasked.popleft())
            asked += 1
        # An exact module of its own can wait, so that this site first answers those who have asked for it.
        if arrived and (len(arrived) - (me in arrived) >= batch or not asked):
            tally.count(arrived)
            for other, rate in zip(arrived, tally.rates(list(arrived)), strict=True):
                if other != me:
                    fed.send(RATE, other, rate)
            arrived = {}
            continue
        if not asked and not unrated:
            break
        message = await fed.receive(REQUEST, None)
        if message.kind == "public":
            send_module(fed, EXACT_MODULE if exact else BASIS_MODULE, message.sender, module)
        elif message.kind == "rate":
            rates[message.sender] = message.arrays[0]
            unrated -= 1
        else:
            arrived[message.sender] = module_in(message, module)
            asked -= 1

    rates[me] = tally.rates([me])[0]
    return Validation(rates, tally.hits[me], tally.outputs)


class _Tally:
    """The hits of the modules on this site's rows, which is also the state that a checkpoint keeps."""

    def __init__(self, fed: Federation, problem: Problem) -> None:
        rows, by_class = problem.rows, problem.settings.combiner == "per-class"
        self._site, self._rows, self._saved, self._mixed = (
            fed.site,
            rows,
            problem.own_work,
            problem.settings.mixed,
        )
        L, C = fed.site.count, rows.classes
        state = problem.own_work.load("validation") or {}
        self.done = state.get("done", np.zeros(L, bool))
        self.hits = state.get("hits", np.zeros((L, C)))
        self.outputs = state.get("outputs", np.zeros((len(rows.sample), L, C)))
        counts = np.bincount(rows.y, minlength=C)
        self._class_rows = np.where(counts >= fed.min_rows, counts, np.nan) if by_class else None
        self._saved_at = time.monotonic()

    def rates(self, which: list[int]) -> Floats:
        hits = self.hits[which]
        overall = hits.sum(axis=1, keepdims=True) / max(len(self._rows), 1)
        return overall if self._class_rows is None else np.hstack([overall, hits / self._class_rows])

    def count(self, modules: dict[int, KernelModel]) -> None:
        rows, which, finished = self._rows, list(modules), int(self.done.sum())
        hits, networks = np.zeros((len(which), rows.classes)), list(modules.values())
        for part in row_chunks(len(rows), hits.size):
            X, (first, last) = rows.X[part], np.searchsorted(rows.sample, [part.start, part.stop])
            sampled, chosen = np.zeros(len(X), bool), np.empty((len(X), len(which)), np.int64)
            sampled[rows.sample[first:last] - part.start] = True
            self.outputs[first:last, which] = outputs = module_outputs(networks, X[sampled])
            chosen[sampled] = outputs.argmax(axis=2)
            if not sampled.all():
                chosen[~sampled] = module_winners(networks, X[~sampled], self._mixed)
            hits += (rows.y[part] == chosen.T) @ rows.targets(part)
            self._site.progress(finished * len(rows) + len(which) * part.stop, len(self.done) * len(rows))
        self.hits[which], self.done[which] = hits, True

        state = {"done": self.done, "hits": self.hits, "outputs": self.outputs}
        if self.done.all() or time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._saved.save("validation", state)
            self._saved_at = time.monotonic()
        else:
            self._saved.hold("validation", state)
