"""The mutual validation cycle: S[i, j] is the share of site j's rows that module i classifies correctly.

Each site sends its module to whoever asks, counts the hits of the modules that have arrived on its own rows,
and sends the rates back. There is no barrier. A site asks for two batches of modules at a time, which bounds
those that it holds. Every site sees every module, and learns its own module's rate at every site. Under the
limits on detail the modules are small ones (see `small_module`), and a tiny site gives them all the rate 0.
A large site among many rates all modules on one sample of its rows, so that its work does not grow with both.

That takes 3·L² messages, so more than `MOST_UNGROUPED` sites form G groups. Site g < G leads the sites
g, g + G, g + 2G and so on. It hands out their modules in one message, takes their rates in one, and in the
end sends each its own. So it also sees their rates. G is a power of two, and on the hypercube these rates
pass through the same site on their way to site 0 in any case.
"""

from __future__ import annotations

import math
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.federation.releases import ONE_SITE, Detail, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.network.message import Message
from ppdm_mpi.numerics.arrays import Floats, row_chunks
from ppdm_mpi.privacy import limits

MOST_UNGROUPED = 32

# One topic, since a site takes whichever of these messages comes first.
TOPIC = "mutual validation"
REQUEST = Release(TOPIC, "The sites asked each other for their modules.", "public", ONE_SITE, rows="none")
BASIS_MODULE = Release(
    TOPIC,
    "Every site sent every other site a module. Within the limits on detail it is a small one, with a "
    "feature for every five of the site's rows.",
    "module",
    rows="site",
    detailed=True,
)
EXACT_MODULE = Release(TOPIC, "Every site's training rows went to every other site.", "rows")
RATE = Release(
    TOPIC,
    "Each site learned its module's hit rate at every site.",
    "rate",
    f"{ONE_SITE}; with over {MOST_UNGROUPED} sites, also the leader of its group",
    rows="site",
)
GROUP_RATES = replace(
    RATE,
    sentence="Each site learned its module's hit rate at every site, and so did the site that led its group.",
)
#: Basis modules that share one pass over the kernel, unless they would hold more than BATCH_VALUES numbers.
BATCH = 128
BATCH_VALUES = 1 << 21
#: A site with at most so many kernel values keeps them for all batches.
KEPT_VALUES = 1 << 16
SAVE_SECONDS = 5.0
#: A site rates about so many rows times modules, but at least so many rows, which give a rate to a point.
MOST_RATINGS, FEWEST_RATED = 1 << 17, 2000


@dataclass(frozen=True)
class Validation:
    #: This site's row of S (L,). Rated by class (L, 1 + C): then the recalls follow, NaN where withheld.
    rates: Floats
    #: Every module's outputs on this site's sampled rows, (n, L, C).
    outputs: Floats


def releases(exact: bool) -> tuple[Release, ...]:
    return EXACT_MODULE if exact else BASIS_MODULE, RATE, REQUEST


def send_module(fed: Federation, release: Release, to: int, module: KernelModel) -> None:
    """A release of rows takes the module's centres along."""
    fed.send(release, to, module.weights, *[module.centres] * (release.kind == "rows"))


def module_in(message: Message, own: KernelModel) -> KernelModel:
    """The module that `send_module` sent. It has the basis and kernel of this site's own."""
    weights, centres = (*message.arrays, own.centres)[:2]
    return replace(own, centres=centres, weights=weights)


def group_count(sites: int, batch: int) -> int:
    """About √sites/4, so that no leader has much to send; or more, so that a group fits in a batch."""
    if sites <= MOST_UNGROUPED:
        return sites
    return min(sites, 2 ** math.ceil(math.log2(max(math.sqrt(sites) / 4, sites / batch))))


async def validate(fed: Federation, problem: Problem, module: KernelModel, detail: Detail) -> Validation:
    me, L, exact = fed.site.index, fed.site.count, problem.settings.exact
    fed.site.enter("validating the modules")
    batch = 1 if exact else max(1, min(BATCH, BATCH_VALUES // module.weights.size))
    G = group_count(L, batch)
    groups = [range(leader, L, G) for leader in range(G)]
    modules, rate = EXACT_MODULE if exact else BASIS_MODULE.at(*detail), RATE if G == L else GROUP_RATES
    # Logged in one order, whichever message comes first, and also if a checkpoint spares this site a message.
    for release in (modules, rate, REQUEST) if L > 1 else ():
        fed.record(release)
    tally, leads = _Tally(fed, problem), me < G
    # The rates of this site's module, and at a leader those of its whole group: (modules, L, rates).
    rates = np.empty((len(groups[me]) if leads else 1, L, tally.rates([me]).shape[1]))

    def report(leader: int) -> None:
        if leader == me:
            rates[:, me] = tally.rates(list(groups[me]))
        else:
            fed.send(rate, leader, tally.rates(list(groups[leader])))

    # Modules on one basis travel and are counted as one network, with their outputs side by side.
    arrived: dict[int, KernelModel] = {}
    if leads:
        members = [module_in(await fed.receive(modules, member), module) for member in groups[me][1:]]
        own = arrived[me] = _side_by_side([module, *members])
        del members
    else:
        send_module(fed, modules, me % G, module)

    # The batches are fixed beforehand, so that the order of arrival cannot change any rounding. This site's
    # own group comes last, so that it first answers those who have asked for it.
    waiting = []
    for leader in ((me - distance) % G for distance in range(1, G + 1)):
        if tally.done[groups[leader]].all():
            report(leader)
        else:
            waiting.append(leader)
    step = max(1, batch // len(groups[0]))
    unasked = deque(waiting[first : first + step] for first in range(0, len(waiting), step))
    asked: list[list[int]] = []
    unrated = L - 1 if leads else 1

    while unasked or asked or unrated:
        if unasked and len(asked) < (4 if exact else 2):
            asked.append(unasked.popleft())
            for leader in asked[-1]:
                if leader != me:
                    fed.send(REQUEST, leader)
        elif leaders := next((some for some in asked if arrived.keys() >= set(some)), None):
            asked.remove(leaders)
            which = [index for leader in leaders for index in groups[leader]]
            tally.count(which, _side_by_side([arrived.pop(leader) for leader in leaders]))
            for leader in leaders:
                report(leader)
        elif (message := await fed.receive(REQUEST, None)).kind == REQUEST.kind:
            send_module(fed, modules, message.sender, own)
        elif message.kind == rate.kind:
            rates[:, message.sender if leads else slice(None)] = message.arrays[0]
            unrated -= 1
        else:
            arrived[message.sender] = module_in(message, module)

    for member, row in zip(groups[me][1:] if leads else (), rates[1:], strict=True):
        fed.send(rate, member, row)
    return Validation(rates[0], tally.outputs)


def _side_by_side(modules: list[KernelModel]) -> KernelModel:
    if len(modules) == 1:
        return modules[0]
    return replace(modules[0], weights=np.hstack([module.weights for module in modules]))


def rated_rows(fed: Federation, rows: Rows) -> Rows:
    """The rows on which this site rates the modules. Its sampled rows are among them."""
    share = max(FEWEST_RATED, MOST_RATINGS / fed.site.count) / max(len(rows), 1)
    if share >= 1:
        return rows
    drawn = rows.resampled(share, np.random.default_rng([fed.seed, 14, fed.site.index])).sample
    rated = np.union1d(drawn, rows.sample)
    return replace(rows.subset(rated), sample=rated.searchsorted(rows.sample))


class _Tally:
    """The hits that the modules would have on all of this site's rows, which a checkpoint keeps too."""

    def __init__(self, fed: Federation, problem: Problem) -> None:
        self._site, self._problem = fed.site, problem
        rows, L = problem.rows, fed.site.count
        self._name = "small_validation" if fed.limited else "validation"
        # The rates of a few rows would show their labels.
        self._rating = not fed.limited or len(rows) >= 2 * limits.fewest_rows(fed)
        state = problem.saved_work.load(self._name) or {}
        self.done = state.get("done", np.zeros(L, bool))
        self.hits = state.get("hits", np.zeros((L, rows.outputs)))
        self.outputs = state.get("outputs", np.zeros((len(rows.sample), L, rows.outputs)))
        self._rated = rated_rows(fed, rows)
        self._row_weight = len(rows) / max(len(self._rated), 1)
        self._class_rows = None
        if problem.settings.combiner == "per-class":
            counts = rows.target.counts(self._rated.y)
            self._class_rows = np.where(counts >= limits.fewest_rows(fed), counts * self._row_weight, np.nan)
        self._saved_at = time.monotonic()
        self._features: Floats | None = None

    def rates(self, which: list[int]) -> Floats:
        """For a number as the label, the rate is R² clipped at 0."""
        hits = np.maximum(self.hits[which], 0) * self._rating
        overall = hits.sum(axis=1, keepdims=True) / max(len(self._problem.rows), 1)
        return overall if self._class_rows is None else np.hstack([overall, hits / self._class_rows])

    def count(self, which: list[int], network: KernelModel) -> None:
        """Count the hits of these modules, whose outputs `network` has side by side."""
        rows, finished = self._rated, int(self.done.sum())
        hits = np.zeros((len(which), rows.outputs))
        for part in row_chunks(len(rows), hits.size):
            hits += self._hits_in(part, which, network)
            self._site.progress(finished * len(rows) + len(which) * part.stop, len(self.done) * len(rows))
        self.hits[which], self.done[which] = self._row_weight * hits, True

        state = {"done": self.done, "hits": self.hits, "outputs": self.outputs}
        if self.done.all() or time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._problem.saved_work.save(self._name, state)
            self._saved_at = time.monotonic()
        else:
            self._problem.saved_work.hold(self._name, state)

    def _hits_in(self, part: slice, which: list[int], network: KernelModel) -> Floats:
        """The modules' hits on a part of the rows. Their outputs on its sampled rows are kept."""
        rows = self._rated
        first, last = np.searchsorted(rows.sample, [part.start, part.stop])
        outputs = self._outputs(network, part).reshape(-1, len(which), rows.outputs)
        self.outputs[first:last, which] = outputs[rows.sample[first:last] - part.start]
        return rows.target.hits(outputs, rows.y[part])

    def _outputs(self, network: KernelModel, part: slice) -> Floats:
        X = self._rated.X
        if self._problem.settings.exact or len(X) * len(network.weights) > KEPT_VALUES:
            return network.outputs(X[part])
        if self._features is None:
            self._features = network.kernel().matrix(X)
        return self._features[part] @ network.weights
