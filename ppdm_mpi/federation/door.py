"""The one way out of a site: a release is checked against the plan and the policy, logged, and then sent."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.federation.releases import Release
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
        self._site, self._terms = site, terms
        self._logged: set[tuple[str, str]] = set()

    def objection(self, release: Release) -> str | None:
        return self.policy.objection(release, self._terms, self._site.count, self.too_small)

    def check(self, release: Release) -> None:
        """Raise unless the release may leave."""
        if not isinstance(release, Release):
            raise PpdmError(f"{release!r} is not a declared release, so it was not sent")
        if self.planned is not None and release.key not in self.planned and not release.data_free:
            raise PpdmError(
                f"{release.topic!r} is not in the plan that the sites agreed to, so it was not sent"
            )
        if objection := self.objection(release):
            raise InputError(f"this site's policy refuses {release.topic!r}: {objection}")

    def admit(self, release: Release) -> None:
        """Check and log a release that is about to be sent. A site that is alone sends nothing."""
        self.check(release)
        if self._site.count > 1:
            self.record(release)

    def record(self, release: Release, **details: Any) -> None:
        entry = {
            "release": release.topic,
            "kind": release.kind_under(self._terms.privacy),
            "audience": release.audience,
            "sentence": release.sentence,
            "rows": release.rows,
            **details,
        }
        self._site.ledger.release(self._site.index, entry)
        self._logged.add(release.key)

    def record_once(self, release: Release) -> None:
        """For a release that takes many messages, which the ledger lists one by one."""
        if release.key not in self._logged:
            self.record(release)
