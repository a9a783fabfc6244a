"""What a user can ask of training, and the combinations that are refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.options import Choice, Number, Switch, Whole, changed, declared, option
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.privacy.refusals import method_of
from ppdm_mpi.registry import METHODS, OUTCOMES

_SCALE = Number(1e-31, 1e31)
_COMMITTEE: dict[str, Any] = {"section": "Committee", "only_for": ("committee",)}
_KERNELS: dict[str, Any] = {"only_for": ("committee", "pooled")}


@dataclass(frozen=True)
class Settings(Decision, Guarantee):
    """The options of training. A number that is None is chosen from the data."""

    section = "Model"

    method: str = option(
        cast(str, None),
        "A committee of the sites' own models (modules); kernel ridge on their summed statistics; "
        "logistic or linear regression, with coefficients and standard errors; or boosted trees "
        "(default: committee)",
        METHODS,
        parameter=False,
    )
    task: str = option("classify", "Predict a class, or a number", OUTCOMES, parameter=False)
    kernel: str | None = option(
        None,
        "laplace learns the columns' scales, a metric and an additive part; gaussian is the paper's, on "
        "standardised features (default: laplace, but gaussian with --sigma, --scaling or --modules exact)",
        Choice("laplace", "gaussian"),
        **_KERNELS,
    )
    modules: str = option(
        "basis",
        "Modules on the shared synthetic basis, or the paper's, whose centres are the rows",
        Choice("basis", "exact"),
        **_COMMITTEE,
    )
    combiner: str = option(
        "rn",
        "How the modules are joined",
        Choice("rn", "per-class", "constrained", "stacking", "average", "vote", "nearest"),
        **_COMMITTEE,
    )
    sigma: float | None = option(None, "The kernel's width (default: tuned)", _SCALE, "S", **_KERNELS)
    ridge: float | None = option(
        None,
        "The penalty γ (default: tuned, and none for linear)",
        _SCALE,
        "GAMMA",
        only_for=("committee", "pooled", "linear", "private"),
    )
    meta_ridge: float | None = option(
        None, "The meta network's λ (default: tuned)", _SCALE, "LAMBDA", **_COMMITTEE
    )
    basis_size: int | None = option(None, "Landmarks (default: from the row count)", Whole(), "M", **_KERNELS)
    divisor: str = option(
        "class",
        "Divide a module's own hits by the federation's rows of the class, or of all classes",
        Choice("class", "total"),
        **_COMMITTEE,
    )
    scaling: str = option(
        "standard",
        "Scale each feature to deviation 1, all by one factor, or whichever validates better",
        Choice("standard", "common", "tuned"),
        **_KERNELS,
    )
    class_weight: str | None = option(
        None, "With balanced, every class counts equally", Choice("balanced"), **_KERNELS
    )
    precision: str = option(
        "mixed",
        "Use float32 where a check finds it accurate enough, or always float64",
        Choice("mixed", "double"),
        **_KERNELS,
    )
    solver: str = option(
        "auto",
        "Solve on the basis by Cholesky, by conjugate gradients, or by whichever costs less",
        Choice("auto", "direct", "iterative"),
        **_KERNELS,
    )
    keep_modules: bool = option(
        False, "Store each site's module, which may betray a small site's rows", Switch(), **_COMMITTEE
    )
    per_site: bool = option(
        True, "Let site 0 learn each site's accuracy", Switch(), section="Privacy and sums"
    )

    @property
    def exact(self) -> bool:
        return self.modules == "exact"

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.task]

    @property
    def family(self) -> str:
        """The kernel that was asked for, or that the other options imply."""
        implied = self.sigma or self.exact or self.scaling != "standard"
        return self.kernel or ("gaussian" if implied else "laplace")

    @property
    def has_offsets(self) -> bool:
        """Whether the model is one network with a constant term, which calibration can shift and scale."""
        return self.family == "laplace" and not self.exact and self.combiner not in ("vote", "nearest")

    @property
    def mixed(self) -> bool:
        return self.precision == "mixed"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", method_of(self))
        for name in changed(self):
            declaration = declared(type(self))[name]
            if self.epsilon is None and declaration.only_for and self.method not in declaration.only_for:
                raise FederationError(f"{declaration.flag_name} does not apply to --method {self.method}")
        if self.kernel == "laplace" and self.scaling != "standard":
            raise FederationError("--scaling does not apply to --kernel laplace, which learns the scales")
        if self.outcome.numeric:
            self.positive_among(())
        if self.outcome.numeric and (self.class_weight or self.combiner in ("per-class", "vote")):
            flag = "--class-weight" if self.class_weight else f"--combiner {self.combiner}"
            raise FederationError(f"{flag} needs classes, so it does not apply to --task {self.task}")
        if self.combiner in ("vote", "nearest") and not (self.keep_modules or self.exact):
            raise FederationError(
                f"--combiner {self.combiner} needs every site's module in the model, where a small site's "
                "can betray its rows. Add --keep-modules if that is permitted"
            )
        if self.meta_ridge is not None and self.combiner not in ("rn", "per-class"):
            raise FederationError(f"--meta-ridge does not apply to --combiner {self.combiner}")
