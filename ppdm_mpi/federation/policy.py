"""A site's own limits on what it releases."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.accounting import DELTA, epsilon_of
from ppdm_mpi.federation.budget import Budget
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.message import KINDS

VERSION = 1


@dataclass(frozen=True)
class Policy:
    """The default sets no limit."""

    #: The kinds of message that the site may send.
    allow: tuple[str, ...] = KINDS
    #: The fewest rows behind a mean, a module or a rate.
    min_rows: int = 1
    #: The fewest sites among which its part of a total is hidden.
    min_sites: int = 1
    #: The most that all runs in its ledger may spend together. With it, no run without noise is allowed.
    max_epsilon: float | None = None

    def objection(
        self, release: Release, terms: Terms, sites: int, too_small: bool, budget: Budget
    ) -> str | None:
        """Why the release is forbidden, if it is. `too_small`: the site has fewer rows than `min_rows`."""
        if (kind := release.kind_under(terms.privacy)) not in self.allow:
            return f"it is of the kind {kind!r}, and the policy allows only {', '.join(self.allow)}"
        if release.data_free:
            return None
        if self.max_epsilon is not None:
            if not (budget.rho and release.sensitivity):
                return "it has no noise, and the policy's max_epsilon allows only runs with --epsilon"
            if (total := epsilon_of(budget.spent + budget.rho)) > self.max_epsilon:
                return (
                    f"the site has spent ε = {epsilon_of(budget.spent):.3g}, this run would bring that to "
                    f"{total:.3g} (at δ = {DELTA:g}), and the policy's max_epsilon is {self.max_epsilon:g}"
                )
        if terms.allow_row_sharing and sites > 1 and ("rows" not in self.allow or self.min_rows > 1):
            return "--allow-row-sharing lifts the limits on detail, and the policy lets no single row leave"
        if sites < self.min_sites:
            return f"the policy asks for at least {self.min_sites} sites, and this run has {sites}"
        if kind == "unmasked" and self.min_sites > 1:
            return f"it shows the site's own part, which the policy hides among {self.min_sites} sites"
        if kind == "rows" and self.min_rows > 1:
            return f"it holds single rows, and the policy asks for at least {self.min_rows} behind a release"
        if release.rows == "site" and too_small:
            return f"it rests on this site's rows alone, which are fewer than the policy's {self.min_rows}"
        if release.rows == "min-rows" and terms.min_rows < self.min_rows:
            return f"it may rest on {terms.min_rows} rows, and the policy asks for at least {self.min_rows}"
        return None

    @classmethod
    def from_json(cls, given: Any) -> Policy:
        """The policy in a file's JSON. A misspelt limit would be no limit, so unknown keys are refused."""
        if not isinstance(given, dict) or type(given.get("version")) is not int:
            raise InputError(f'a policy is a JSON object with "version": {VERSION}')
        if given["version"] != VERSION:
            raise InputError(f"the policy has version {given['version']}, and this ppdm reads {VERSION}")
        limits = {key: value for key, value in given.items() if key != "version"}
        keys = [each.name for each in fields(cls)]
        for key, value in limits.items():
            if key not in keys:
                raise InputError(f"a policy has no key {key!r}; its keys are version, {', '.join(keys)}")
            if wanted := _unmet_requirement(key, value):
                raise InputError(f"the policy's {key!r} must be {wanted}, not {value!r}")
        return cls(**{**limits, "allow": tuple(limits.get("allow", KINDS))})


def _unmet_requirement(key: str, value: Any) -> str | None:
    if key == "allow":
        valid = isinstance(value, list) and value and all(kind in KINDS for kind in value)
        return None if valid else f"a list of some of {', '.join(KINDS)}"
    if key == "max_epsilon":
        return None if type(value) in (int, float) and 0 <= value < math.inf else "a number from 0 up"
    return None if type(value) is int and value >= 1 else "a whole number from 1 up"
