"""What a run promises under differential privacy, and what a site has spent over all its runs."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.accounting import DELTA, epsilon_of, rho_of
from ppdm_mpi.network.ledger import ledger_path
from ppdm_mpi.options import Number, Options, Whole, option

_SECTION = "Differential privacy"
# The end of a ledger's line for a noisy sum. A line that was cut short was never followed by its message.
_CHARGE = re.compile(rb'"account": "(\w+)", "number": (\d+), "rho": (\d+(?:\.\d+)?(?:e-\d+)?)}')


@dataclass(frozen=True, kw_only=True)
class Guarantee(Options):
    """The options of differential privacy. Without `epsilon` there is no noise, and no guarantee."""

    epsilon: float | None = option(
        None,
        "Add noise, so that all that leaves a site is (E, D)-private for every row. Needs --schema",
        Number(0.001, 1000),
        "E",
        section=_SECTION,
    )
    delta: float | None = option(
        None, f"The guarantee's δ (default: {DELTA:g})", Number(0, 1), "D", section=_SECTION
    )
    colluders: int | None = option(
        None,
        "Sites that may pool what they know, their own noise included (default: 1)",
        Whole(0),
        "T",
        section=_SECTION,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is None:
            if self.delta is not None or self.colluders is not None:
                flag = "--colluders" if self.delta is None else "--delta"
                raise FederationError(f"{flag} applies only with --epsilon")
        elif self.delta is None:
            object.__setattr__(self, "delta", DELTA)

    @property
    def rho(self) -> float:
        """The run's whole budget in zCDP, or 0 without noise."""
        return 0.0 if self.epsilon is None else rho_of(self.epsilon, self.delta)


class Budget(NamedTuple):
    """A run's cost at one site, in zCDP. The default is that of a run without noise."""

    rho: float = 0.0
    #: By the site's other runs.
    spent: float = 0.0


class Charge(NamedTuple):
    """The price of one noisy sum. A resumed run sends it again, under the same account and number."""

    account: str
    number: int
    rho: float


class Spending:
    """Charges, each counted once."""

    def __init__(self, charges: Iterable[Charge]) -> None:
        self.charges = set(charges)

    @classmethod
    def in_folder(cls, folder: str | os.PathLike[str] | None, site: int | None = None) -> Spending:
        """The charges in one site's ledger, or by default in all of the folder's.

        A site may have another number in each study. All sites of a run log the same charges, so a folder
        that they share does not count any twice.
        """
        if folder is None:
            return cls(())
        paths = Path(folder).glob("site-*.jsonl") if site is None else [ledger_path(folder, site)]
        return cls(charge for path in paths for charge in _charges_in(path))

    @property
    def runs(self) -> int:
        return len({charge.account for charge in self.charges})

    def sums_of(self, account: str | None) -> int:
        """The number of noisy sums that the run has sent."""
        return max((charge.number + 1 for charge in self.charges if charge.account == account), default=0)

    def rho(self, without: str | None = None) -> float:
        return math.fsum(charge.rho for charge in self.charges if charge.account != without)

    @property
    def epsilon(self) -> float:
        """The guarantee of all runs together, at the default δ."""
        return epsilon_of(self.rho())


class PolicyRecord:
    """The charges of all runs under one policy, in a file beside it. `max_epsilon` limits their total.

    Charges that only a ledger holds count too, and are copied here with the run's first.
    """

    def __init__(
        self, policy: str | os.PathLike[str], limit: float, ledger: str | os.PathLike[str] | None
    ) -> None:
        self.path = Path(f"{os.path.realpath(policy)}.spent")
        self._limit, self._ledger = limit, ledger
        self._in_ledger: set[Charge] | None = None

    def spent(self, without: str | None) -> float:
        return Spending(self._recorded() | self._earlier()).rho(without)

    def charge(self, account: str, number: int, rho: float) -> None:
        """It is written before the total is read, so two runs at once cannot both take what is left."""
        new = {Charge(account, number, rho), *self._earlier()} - self._recorded()
        lines = [{"format": "ppdm-spending", "version": 1, **each._asdict()} for each in sorted(new)]
        try:
            with open(self.path, "a") as file:
                file.write("".join(f"{json.dumps(line)}\n" for line in lines))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            cause = f"cannot record what is spent of the policy's max_epsilon: {error.strerror}"
            raise InputError(cause, file=self.path) from None
        # Shares that add up to the limit may pass it by rounding.
        if epsilon_of(self.spent(None) * (1 - 1e-9)) > self._limit:
            raise InputError(
                "another run has meanwhile spent the rest of the policy's max_epsilon", file=self.path
            )

    def _recorded(self) -> set[Charge]:
        return set(_charges_in(self.path) if self.path.exists() else ())

    def _earlier(self) -> set[Charge]:
        if self._in_ledger is None:
            self._in_ledger = Spending.in_folder(self._ledger).charges
        return self._in_ledger


def _charges_in(path: Path) -> list[Charge]:
    try:
        found = _CHARGE.findall(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot add up the privacy budget: {error.strerror}", file=path) from None
    return [Charge(account.decode(), int(number), float(rho)) for account, number, rho in found]
