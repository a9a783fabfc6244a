"""Noisy sums: the only way for anything that rests on rows to leave a site under --epsilon.

Each site bounds every row's term, adds the terms as integers, and adds its own discrete Gaussian noise before
the masks. With s sites, t colluders and a charge ρ, a site's variance is Δ²/(2ρ(s - t)). The colluders can
take their own noise out of the total, and that of the other s - t sites is still enough.

A noisy part is saved before it is sent. A resumed run sends the saved parts again, so that it arrives at the
same totals and reveals nothing new.
"""

from __future__ import annotations

import math
import secrets
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.errors import FederationError, PpdmError
from ppdm_mpi.federation.accounting import site_scale
from ppdm_mpi.federation.budget import Charge, Guarantee, Spending
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import sampler
from ppdm_mpi.privacy.bounded import GRID_BOUND, BoundedSum

ACCOUNT = Release(
    "privacy account", "The sites agreed on a random name for this run's charges.", "public", rows="none"
)


class Noisy(NamedTuple):
    total: Floats
    #: The standard deviation of the noise in each entry.
    deviation: float


def colluders_for(fed: Federation, guarantee: Guarantee) -> int:
    """The colluders that the noise must withstand. Refuses a run that cannot keep the guarantee."""
    sampler.check_installed()
    sites = fed.site.count
    if fed.terms.privacy != "masks":
        raise FederationError(
            f"--privacy {fed.terms.privacy} cannot be used with --epsilon: each site adds only its share of "
            "the noise, so its part of a sum must stay hidden by masks"
        )
    colluders = min(1, sites - 1) if guarantee.colluders is None else guarantee.colluders
    if sites == 1 and colluders <= 1:
        return 0
    if not 1 <= colluders < sites:
        raise FederationError(
            f"--colluders must be at least 1, since every site knows its own noise, and below the number of "
            f"sites, {sites}; it is {colluders}"
        )
    # Against all other sites, each site adds the whole noise and needs no masks.
    if fed.mask_partners <= colluders < sites - 1:
        raise FederationError(
            f"the masks of {sites} sites withstand {fed.mask_partners - 1} colluders, not {colluders}; with "
            f"--colluders {sites - 1}, each site adds all the noise itself"
        )
    return colluders


def saved_account(fed: Federation) -> str | None:
    """The account of the run that this one would resume."""
    saved = fed.checkpoint.load("account") if fed.checkpoint.exists and fed.checkpoint.complete else None
    return saved["account"] if saved else None


class NoisySums:
    """One site's side of a run's noisy sums. Make it with `open`, after the sites have consented."""

    def __init__(self, fed: Federation, rho: float, colluders: int, account: str, saved: int) -> None:
        self.fed, self.account, self.colluders = fed, account, colluders
        #: The share of the run's budget that is not yet spent.
        self.left = 1.0
        self._rho, self._honest = rho, fed.site.count - colluders
        self._made, self._saved = 0, saved

    @classmethod
    async def open(cls, fed: Federation, guarantee: Guarantee, colluders: int) -> NoisySums:
        """Begin a new account, or go on with the checkpoint's. The checkpoint must be bound already."""
        account = saved_account(fed)
        saved = 0
        while account and fed.checkpoint.steps(_part_name(saved)):
            saved += 1
        sent = Spending.in_folder(fed.site.ledger.folder, fed.site.index).sums_of(account) if account else 0
        positions = await fed.gather(ACCOUNT, [account, saved, sent])
        account = await fed.broadcast(ACCOUNT, positions and _common_account(positions))
        if account is None:
            raise FederationError(
                "the sites' checkpoints do not hold all the noise that was sent, or are from different runs, "
                "and new noise in its place would reveal more. Name an empty folder with --checkpoint; that "
                "run spends --epsilon again"
            )
        fed.checkpoint.save("account", {"account": account})
        return cls(fed, guarantee.rho, colluders, account, saved)

    def deviation(self, share: float = 1.0) -> float:
        """The noise in a sum of sensitivity 1 that takes this share of the budget."""
        return math.sqrt(self.fed.site.count / (2 * self._rho * share * self._honest))

    async def sum(self, release: Release, terms: BoundedSum, share: float) -> Noisy:
        """The noisy total of all sites' terms, each clipped to the release's sensitivity."""
        charge = Charge(self.account, self._made, self._rho * share)
        self.fed.door.check(release, charge)
        assert release.sensitivity
        part = self._noisy_part(terms, release.sensitivity, charge)
        self._made, self.left = self._made + 1, self.left - share
        total = await self.fed.sum_charged(release, part, charge)
        values = total.astype(np.float64) * (release.sensitivity / GRID_BOUND)
        return Noisy(values, release.sensitivity * self.deviation(share))

    def _noisy_part(self, terms: BoundedSum, sensitivity: float, charge: Charge) -> Ints:
        checkpoint, name = self.fed.checkpoint, _part_name(charge.number)
        if charge.number < self._saved:
            state = checkpoint.load(name)
            if state is None or state["part"].shape != terms.shape:
                raise PpdmError("the checkpoint's noisy sums do not fit this run")
            return state["part"]
        scale = site_scale(GRID_BOUND, charge.rho, self._honest)
        part = terms.on_grid(sensitivity)
        part += sampler.discrete_gaussian(scale, part.size).reshape(part.shape)
        checkpoint.save(name, {"part": part})
        return part


def _part_name(number: int) -> str:
    return f"noisy-sum{number}"


def _common_account(positions: list[Any]) -> str | None:
    """The account for all sites, or None if any would have to draw again noise that it has already sent.

    No site begins a sum before all have saved the last one, so intact checkpoints are at most one apart.
    """
    accounts, saved, sent = zip(*positions, strict=True)
    known = set(accounts) - {None}
    lost = any(kept < logged for kept, logged in zip(saved, sent, strict=True))
    if len(known) > 1 or max(saved) - min(saved) > 1 or lost:
        return None
    return known.pop() if known else secrets.token_hex(8)
