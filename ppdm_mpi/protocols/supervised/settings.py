"""What a user can ask of training, and the combinations that are refused."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from ppdm_mpi.errors import FederationError

CHOICES = {
    "method": ("committee", "pooled"),
    "modules": ("basis", "exact"),
    "combiner": ("rn", "per-class", "constrained", "stacking", "average", "vote", "nearest"),
    "divisor": ("class", "total"),
    "scaling": ("standard", "common", "tuned"),
    "class_weight": (None, "balanced"),
    "precision": ("mixed", "double"),
}


@dataclass(frozen=True)
class Settings:
    """The flags of `ppdm train`. A number that is None is chosen from the data."""

    method: str = "committee"
    modules: str = "basis"
    combiner: str = "rn"
    sigma: float | None = None
    ridge: float | None = None
    meta_ridge: float | None = None
    basis_size: int | None = None
    divisor: str = "class"
    scaling: str = "standard"
    class_weight: str | None = None
    precision: str = "mixed"
    keep_modules: bool = False
    allow_row_sharing: bool = False
    per_site: bool = True

    @property
    def exact(self) -> bool:
        return self.modules == "exact"

    @property
    def mixed(self) -> bool:
        return self.precision == "mixed"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise FederationError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
        for name in ("sigma", "ridge", "meta_ridge"):
            if (value := getattr(self, name)) is not None:
                if not (isinstance(value, Real) and 1e-30 <= float(value) <= 1e30 and math.isfinite(value)):
                    raise FederationError(f"{name} must be a number from 1e-30 to 1e30, not {value!r}")
                object.__setattr__(self, name, float(value))
        if self.basis_size is not None:
            if not (isinstance(self.basis_size, Integral) and self.basis_size >= 1):
                raise FederationError(f"basis_size must be a whole number from 1, not {self.basis_size!r}")
            object.__setattr__(self, "basis_size", int(self.basis_size))
        self._check_together()

    def _check_together(self) -> None:
        of_modules = {
            "--modules exact": self.exact,
            "--keep-modules": self.keep_modules,
            "--combiner": self.combiner != "rn",
            "--meta-ridge": self.meta_ridge is not None,
            "--divisor": self.divisor != "class",
        }
        if self.method == "pooled" and (given := [flag for flag, used in of_modules.items() if used]):
            raise FederationError(f"--method pooled has no modules, so {given[0]} does not apply to it")
        if self.exact and not self.allow_row_sharing:
            raise FederationError(
                "--modules exact sends every site's training rows to every other site, and stores them in "
                "the model. Add --allow-row-sharing if that is permitted, or use --modules basis"
            )
        if self.combiner in ("vote", "nearest") and not (self.keep_modules or self.exact):
            raise FederationError(
                f"--combiner {self.combiner} needs every site's module in the model, where a small site's "
                "can betray its rows. Add --keep-modules if that is permitted"
            )
        if self.meta_ridge is not None and self.combiner not in ("rn", "per-class"):
            raise FederationError(f"--meta-ridge does not apply to --combiner {self.combiner}")
