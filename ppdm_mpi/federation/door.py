"""The one way out of a site: a release is checked against the plan and the policy, logged, and then sent.

A release that holds sums over features must state its detail, which is held against the rows that a recipient
could isolate: see `limits`.

Under --epsilon, whatever rests on rows also needs a bound on one row's influence and a charge, and the
charges may not pass the run's budget.
"""

from __future__ import annotations

from copy import copy
from typing import Any

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.federation.budget import Budget, Charge, Spending
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.federation.releases import ROWS_PER_FEATURE, SITE_ZERO, UNLIMITED, Release
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.site import Site


class Door:
    """One site's door. Its log is the ledger."""

    def __init__(self, site: Site, terms: Terms, policy: Policy) -> None:
        self.policy = policy
        #: The keys of the releases that all sites consented to. None until they have been asked.
        self.planned: set[tuple[str, str]] | None = None
        #: Whether the site has fewer rows than its policy's `min_rows`.
        self.too_small = False
        self.budget = Budget()
        self._charged = 0.0
        self._site, self._terms = site, terms
        self._logged: set[tuple[str, str]] = set()

    def afresh(self) -> Door:
        """This door for a further part of the run, in which every release is logged anew."""
        door = copy(self)
        door._logged = set()
        return door

    def objection(self, release: Release) -> str | None:
        return self.policy.objection(release, self._terms, self._site.count, self.too_small, self.budget)

    def check(self, release: Release, charge: Charge | None = None) -> None:
        """Raise unless the release may leave."""
        if not isinstance(release, Release):
            raise PpdmError(f"{release!r} is not a declared release, so it was not sent")
        if self.planned is not None and release.key not in self.planned and not release.data_free:
            raise PpdmError(
                f"{release.topic!r} is not in the plan that the sites agreed to, so it was not sent"
            )
        if release.detailed:
            _check_detail(release)
        if charge is not None:
            self._check_charge(release, charge)
        elif self.budget.rho and not release.data_free:
            raise PpdmError(f"{release.topic!r} has no charge under --epsilon, so it was not sent")
        if objection := self.objection(release):
            raise InputError(f"this site's policy refuses {release.topic!r}: {objection}")

    def admit(self, release: Release) -> None:
        """Check and log a release that is about to be sent. A site that is alone sends nothing."""
        self.check(release)
        if self._site.count > 1:
            self.record(release)

    def admit_charged(self, release: Release, charge: Charge) -> None:
        """Check and log a noisy sum. A site that is alone pays too, since its result will be published."""
        self.check(release, charge)
        self._charged += charge.rho
        self.record(release, sensitivity=release.sensitivity, **charge._asdict())

    def set_budget(self, rho: float, account: str | None) -> None:
        """Allow the run this much, and find what the site's other runs have spent if its policy cares."""
        folder = None if self.policy.max_epsilon is None else self._site.ledger.folder
        self.budget = Budget(rho, Spending.in_folder(folder).rho(without=account))

    def _check_charge(self, release: Release, charge: Charge) -> None:
        if not release.sensitivity or release.kind_under(self._terms.privacy) != "masked":
            raise PpdmError(
                f"{release.topic!r} is no masked sum with a bound on a row's influence, so it was not sent"
            )
        # Shares that add up to 1 may pass it by rounding, for which the accounting leaves room.
        if not 0 < charge.rho <= self.budget.rho * (1 + 1e-12) - self._charged:
            raise PpdmError(f"{release.topic!r} would pass the run's privacy budget, so it was not sent")
        # Another run may be writing to the same ledger.
        self.set_budget(self.budget.rho, charge.account)

    def record(self, release: Release, **details: Any) -> None:
        unrelayed = release.audience == SITE_ZERO and self._site.authenticated
        entry = {
            "release": release.topic,
            "kind": release.kind_under(self._terms.privacy),
            "audience": "site 0" if unrelayed else release.audience,
            "sentence": release.sentence,
            "rows": release.rows,
            **details,
        }
        if release.detail and release.detail.rows < UNLIMITED:
            entry |= {"features": release.detail.features, "isolable_rows": release.detail.rows}
        self._site.ledger.release(self._site.index, entry)
        self._logged.add(release.key)

    def record_once(self, release: Release) -> None:
        """For a release that takes many messages, which the ledger lists one by one."""
        if release.key not in self._logged:
            self.record(release)


def _check_detail(release: Release) -> None:
    if release.detail is None:
        raise PpdmError(f"{release.topic!r} does not state its detail, so it was not sent")
    features, rows = release.detail
    if features * ROWS_PER_FEATURE > rows:
        raise PpdmError(
            f"{release.topic!r} has {features:,} features for {rows:,} rows that a site could isolate, so it "
            "was not sent"
        )
