"""What a site asks of dictionary learning, and what it ends up holding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.monitoring.alarms.monitor import Monitor
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.atoms import FAMILIES, Atoms, Family, Prior
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.options import Choice, Options, Switch, Unchecked, Whole, option

NEGLIGIBLE = 1e-6  # nats a row


@dataclass(frozen=True)
class DictionarySettings(Options):
    """The options of `dictionary fit`."""

    section = "Model"

    #: None: as many as the Bayesian information criterion pays for.
    atoms: int | None = option(None, "Number of regimes (default: auto)", Whole(automatic="auto"), "K|auto")
    family: str = option(
        "gaussian",
        "Kind of atom: Gaussian with full, diagonal or sparse precision; counts; flags; codes",
        Choice(*FAMILIES),
    )
    adapt: bool | None = option(
        None,
        "Score with a private copy of the atoms, moved towards the site's own rows (default: in time order)",
        Switch(),
    )
    compare: bool = option(True, "Also fit alone, to tell whether collaborating paid", Switch())
    prior: Prior = Prior()  # noqa: RUF009 - frozen
    ordered: bool = option(False, "Rows are in time order, oldest first", Switch())
    time: str | int | Sequence[str | int] | None = option(
        None,
        "The column of times, which orders the rows and shows gaps; twice for a date and a clock",
        Unchecked(),
        "COL",
        repeatable=True,
    )

    @property
    def time_columns(self) -> tuple[str | int, ...]:
        if self.time is None:
            return ()
        given: Any = self.time
        return tuple(given) if isinstance(given, list | tuple) else (given,)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.time_columns
        if len(given) > 2 or any(isinstance(c, bool) or not isinstance(c, str | int) for c in given):
            raise FederationError(f"time must be a column's name or position, or two, not {self.time!r}")
        object.__setattr__(self, "time", given[0] if len(given) == 1 else given or None)
        object.__setattr__(self, "ordered", self.ordered or self.time is not None)
        object.__setattr__(self, "adapt", self.ordered if self.adapt is None else self.adapt)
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
    tail_counts: Ints  # (2, signals, levels): held-out rows beyond each level, with shared and adapted atoms

    @property
    def ordered(self) -> bool:
        """Whether rows come in time order."""
        return self.tail_counts.shape[1] > 1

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
    won: int  # the folds in which the shared atoms did better
    lost: int

    @classmethod
    def of(cls, together: Floats, alone: Floats) -> Comparison:
        """From the mean log-density in each fold."""
        gains = together - alone
        error = float(np.std(gains, ddof=1) / np.sqrt(len(gains)))
        won, lost = int((gains > NEGLIGIBLE).sum()), int((gains < -NEGLIGIBLE).sum())
        return cls(float(together.mean()), float(alone.mean()), error, won, lost)

    @property
    def verdict(self) -> str:
        """Which was better: "together", "alone", or "even" if chance could explain the difference.

        One row that a fit finds absurd inflates the standard error, so a sign test on the folds counts too.
        """
        gain = self.together - self.alone
        lead = (self.won - self.lost) * np.sign(gain)
        if abs(gain) <= NEGLIGIBLE or (
            abs(gain) <= 2 * self.error and lead <= 2 * (self.won + self.lost) ** 0.5
        ):
            return "even"
        return "together" if gain > 0 else "alone"

    def __str__(self) -> str:
        opening = {
            "together": "collaborating beat going alone",
            "alone": "going alone beat collaborating",
            "even": "collaborating and going alone were about even",
        }[self.verdict]
        return (
            f"{opening} (held-out log-density {self.together:.2f} together, {self.alone:.2f} alone; "
            f"together won {self.won} of {self.won + self.lost} folds)"
        )


@dataclass(frozen=True)
class Profile:
    """What stays at one site. Each list holds the entry for the shared atoms, then that for adapted ones."""

    monitors: list[Monitor]
    comparisons: list[Comparison]  # empty if they were not asked for, or the site has too few rows
    rows: int
    adapt: bool  # which entry is in use
    trace: Trace | None = None  # in time order: the scores of the rows that the site last learned from
    name: str | None = None  # as given to --names

    @property
    def monitor(self) -> Monitor:
        return self.monitors[self.adapt]

    @property
    def comparison(self) -> Comparison | None:
        return self.comparisons[self.adapt] if self.comparisons else None
