"""Growing a dictionary from one atom, with no row for a start.

Each round splits every atom in two, runs a few EM steps, and merges the pairs that the data need least, until
half as many atoms again are left. Trying every split keeps a wide atom from taking the place of two narrow
ones, and merging undoes early mistakes. Left to choose the number of atoms, a round merges every pair whose
loss of log-likelihood is below the Bayesian information criterion's price for an atom. When rounds stop
adding atoms, plain EM runs until the objective settles. If the covariance prior then turns out to swamp the
atoms, it is narrowed, and the rounds begin again from the atoms that there are.

Besides the sums of each EM step, all sites learn the federation's loss for each merge that is considered.
Every decision follows from shared values and the public seed, so all sites take it alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.monitoring.atoms import Atoms, Family, Mixture, reshaping
from ppdm_mpi.monitoring.protocol.em import RELEASES as EM_RELEASES
from ppdm_mpi.monitoring.protocol.em import ROUNDING, Step, em_step, fewest_rows
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits

GROWTH = 1.5
STEPS_AFTER_SPLIT = 6
STEPS_AFTER_MERGE = 2
IDLE_ROUNDS = 2  # rounds that may end with no more atoms than an earlier one
MOST_AUTOMATIC_ATOMS = 64
TOLERANCE = 1e-4  # nats a row
MOST_FINAL_STEPS = 200
SAVE_EVERY = 10  # steps

_MERGES = (
    "All sites learned which atoms might be merged, and the federation's loss of likelihood for each pair."
)
MERGE_CANDIDATES = Release("merge candidates", _MERGES, "public", rows="min-rows")
MERGE_LOSSES = Release("merge losses", _MERGES, rows="min-rows")
RELEASES = (*EM_RELEASES, MERGE_CANDIDATES, MERGE_LOSSES)


@dataclass
class Search:
    """Where the search stands before an EM step. Only the mixture's weights differ between sites."""

    mixture: Mixture
    growing: bool = True
    steps: int = 0
    wait: int = 1  # steps until the next split or merge, or until the final steps give up
    rounds: int = 0
    target: int = 1  # this round ends with at most so many atoms
    most: int = 0  # the most atoms that a round has ended with
    idle: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)  # atoms and objective at every E step

    @classmethod
    def from_nothing(cls, family: Family) -> Search:
        return cls(Mixture(family, family.start(), np.ones(1)))

    @classmethod
    def from_start(cls, mixture: Mixture) -> Search:
        """Plain EM from a given mixture."""
        return cls(mixture, growing=False, wait=MOST_FINAL_STEPS)

    def to_state(self) -> dict[str, Any]:
        counters = {name: value for name, value in vars(self).items() if name not in ("mixture", "history")}
        arrays = {"weights": self.mixture.weights, **vars(self.mixture.atoms)}
        if (spread := self.mixture.family.columns.spread) is not None:
            arrays["spread"] = spread
        return {"counters": counters, "history": np.array(self.history).reshape(-1, 2), **arrays}

    @classmethod
    def from_state(cls, family: Family, state: dict[str, Any]) -> Search:
        if state["precisions"].shape[1:] != family.precision_shape(family.dimension):
            raise FederationError(
                "the checkpoint holds full covariances, for which the sites have too few rows. Use another "
                "--checkpoint folder, or add --allow-row-sharing if that is permitted"
            )
        if "spread" in state:
            family = type(family)(replace(family.columns, spread=state["spread"]), family.prior)
        mixture = Mixture(family, Atoms(state["means"], state["precisions"]), state["weights"])
        history = [(int(atoms), objective) for atoms, objective in state["history"].tolist()]
        return cls(mixture, history=history, **state["counters"])

    @property
    def settled(self) -> bool:
        """Whether the last step gained next to nothing."""
        if len(self.history) < 2:
            return False
        (atoms_before, before), (atoms, now) = self.history[-2:]
        return atoms == atoms_before and now - before < TOLERANCE * self.mixture.family.columns.rows


async def search_atoms(
    fed: Federation, search: Search, X: Floats, atoms: int | None, progress: Callable[[int, int], None]
) -> tuple[Search, Step]:
    """Search for `atoms` atoms, or as many as the criterion chooses. Also gives the last step."""
    state = await resume(fed, "dictionary")
    if state is not None:
        search = Search.from_state(search.mixture.family, state)
    seed = limits.secret_generator("atoms", X).integers(1 << 63, size=4) if fed.limited else None
    while True:
        state = search.to_state()
        fed.checkpoint.hold("dictionary", state, search.steps)
        if search.steps % SAVE_EVERY == 0:
            fed.checkpoint.save("dictionary", state, search.steps)
        secret = None if seed is None else np.random.default_rng([*seed, search.steps])
        step = await em_step(fed, search.mixture, X, secret)
        search.mixture = step.after
        search.history += step.objectives
        search.steps += 1
        search.wait -= 1
        progress(search.most, (atoms or MOST_AUTOMATIC_ATOMS) + 1)
        if search.growing:
            if search.wait == 0 and not await _merge(fed, search, step.totals, X, automatic=atoms is None):
                _next_round(fed, search, step.totals[:, 0], atoms or MOST_AUTOMATIC_ATOMS)
        elif search.settled or search.wait == 0:
            if secret:
                # One step without made-up rows has no other to be compared with.
                step = await em_step(fed, search.mixture, X)
                search.mixture = step.after
            if not _tighten(search, step):
                return search, step


def _tighten(search: Search, step: Step) -> bool:
    """Narrow a prior that swamps the atoms. Regimes that it blurred into one may then come apart."""
    if (family := search.mixture.family.tightened(step.totals, step.present)) is None:
        return False
    search.mixture = Mixture(family, family.estimate(step.totals), search.mixture.weights)
    search.growing, search.wait, search.target = True, STEPS_AFTER_MERGE, len(search.mixture)
    search.most = search.idle = 0
    return True


async def _merge(fed: Federation, search: Search, totals: Floats, X: Floats, automatic: bool) -> bool:
    """Merge some of the atoms that are too many, if there are any."""
    mixture, family = search.mixture, search.mixture.family
    surplus = len(mixture) - search.target
    if len(mixture) == 1 or (surplus <= 0 and not automatic):
        return False
    # Any site could list the pairs, but two kinds of processor might break a near tie differently.
    pairs = await fed.broadcast(
        MERGE_CANDIDATES, None if fed.site.index else reshaping.likely_pairs(mixture, totals)
    )
    merged = fed.site.once(lambda: family.estimate(totals[pairs].sum(axis=1)))
    losses = await fed.sum_exact(MERGE_LOSSES, reshaping.merge_losses(mixture, pairs, merged, X))
    if automatic:
        surplus = max(surplus, int((losses < _price_of_atom(mixture, fed.site.count)).sum()))
        if surplus == 0:
            return False
    chosen = reshaping.cheapest(pairs, losses, surplus)
    search.mixture = reshaping.merge(mixture, pairs[chosen], merged.take(chosen))
    search.wait = STEPS_AFTER_MERGE
    return True


def _price_of_atom(mixture: Mixture, sites: int) -> float:
    """½·log(rows) for each of its parameters. Each site's weight for it rests on that site's rows alone."""
    rows = mixture.family.columns.rows
    shared = mixture.family.free_parameters(mixture.atoms) * math.log(rows)
    return (shared + sites * math.log(max(rows / sites, 1.0))) / 2


def _next_round(fed: Federation, search: Search, counts: Floats, limit: int) -> None:
    """Split every atom that has rows enough for two, or go on to the final steps."""
    atoms = len(search.mixture)
    search.idle = 0 if atoms > search.most else search.idle + 1
    search.most = max(search.most, atoms)
    chosen = np.flatnonzero(counts >= 2 * (fewest_rows(fed, search.mixture.family) - ROUNDING))
    if search.idle == IDLE_ROUNDS or limit == 1 or not len(chosen):
        search.growing, search.wait = False, MOST_FINAL_STEPS
        return
    rng = np.random.default_rng([fed.seed, search.rounds])
    search.mixture = reshaping.split(search.mixture, chosen, rng, widest=search.idle % 2 == 0)
    search.rounds += 1
    search.target = min(math.ceil(GROWTH * atoms), limit)
    search.wait = STEPS_AFTER_SPLIT
