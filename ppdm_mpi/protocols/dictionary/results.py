"""What a site asks of dictionary learning, and what it ends up holding."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture import FAMILIES, Atoms, Family, Prior
from ppdm_mpi.maths.mixture.monitor import Monitor


@dataclass(frozen=True)
class DictionarySettings:
    """The same at every site."""

    atoms: int | None = None  # None: as many as the Bayesian information criterion pays for
    family: str = "gaussian"
    adapt: bool = False  # by default, a site scores with its own copy of the atoms, moved towards its rows
    compare: bool = True  # each site also fits alone, to see whether collaborating paid
    prior: Prior = Prior()  # noqa: RUF009 - frozen

    def __post_init__(self) -> None:
        if self.atoms is not None and not (isinstance(self.atoms, Integral) and self.atoms >= 1):
            raise FederationError(f"the number of atoms must be a whole number from 1 up, not {self.atoms!r}")
        object.__setattr__(self, "atoms", self.atoms and int(self.atoms))
        if self.family not in FAMILIES:
            raise FederationError(f"unknown family {self.family!r}; choose from {', '.join(FAMILIES)}")
        for name, strength in vars(self.prior).items():
            if not 0 <= strength < np.inf:
                raise FederationError(f"the prior's {name} must be 0 or more, not {strength}")


@dataclass(frozen=True)
class Dictionary:
    """What all sites hold alike. None of it is any one site's."""

    family: Family
    atoms: Atoms  # the commonest first
    counts: Floats  # (K,): the federation's rows behind each atom
    sites: int
    history: Floats  # (E steps, 2): the number of atoms, and the objective
    tail_counts: (
        Ints  # (2, levels): held-out rows beyond each level of surprise, with shared and adapted atoms
    )

    @property
    def means(self) -> Floats:
        """(K, d), in the data's own units."""
        return self.atoms.means * self.family.scale + self.family.centre

    @property
    def covariances(self) -> Floats:
        """(K, d, d), in the data's own units."""
        return self.family.covariances(self.atoms) * np.outer(self.family.scale, self.family.scale)


@dataclass(frozen=True)
class Comparison:
    """A site's mean held-out log-density with the shared atoms, and with atoms from its own rows alone."""

    together: float
    alone: float
    error: float  # the standard error of the difference

    @property
    def verdict(self) -> str:
        """Which was better: "together", "alone", or "even" if the difference is within two standard errors."""
        gain = self.together - self.alone
        return "even" if abs(gain) <= 2 * self.error + 1e-6 else "together" if gain > 0 else "alone"

    def __str__(self) -> str:
        opening = {
            "together": "collaborating beat going alone",
            "alone": "going alone beat collaborating",
            "even": "collaborating and going alone were about even",
        }[self.verdict]
        return (
            f"{opening} (held-out log-density {self.together:.2f} together, {self.alone:.2f} alone; "
            f"standard error {self.error:.2f})"
        )


@dataclass(frozen=True)
class Profile:
    """What stays at one site. Each list holds the entry for the shared atoms, then that for adapted ones."""

    monitors: list[Monitor]
    comparisons: list[Comparison]  # empty if they were not asked for, or the site has too few rows
    rows: int
    adapt: bool  # which entry is in use

    @property
    def monitor(self) -> Monitor:
        return self.monitors[self.adapt]

    @property
    def comparison(self) -> Comparison | None:
        return self.comparisons[self.adapt] if self.comparisons else None
