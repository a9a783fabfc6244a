"""What a user can ask of training, and the combinations that are refused."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, cast

from ppdm_mpi.data.cells import fold, quote
from ppdm_mpi.data.formula import parse
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.options import Choice, Number, Switch, Text, Whole, changed, declared, option
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.privacy.refusals import method_of, refusal
from ppdm_mpi.registry import METHODS, OUTCOMES

_SCALE = Number(1e-31, 1e31)
_COMMITTEE: dict[str, Any] = {"section": "Committee", "only_for": ("committee",)}
_KERNELS: dict[str, Any] = {"only_for": ("committee", "pooled")}
_LINEAR: dict[str, Any] = {"section": "Adjusted models", "only_for": ("linear",)}
#: The settings that bear on the reading of the files, and so are `ColumnOptions` too.
_OF_READING = ("formula", "complete_cases", "weights", "exposure", "positive")


class _Column:
    def checked(self, value: Any) -> str | int:
        if isinstance(value, bool) or not (isinstance(value, str) or (isinstance(value, int) and value >= 0)):
            raise ValueError("a column's name, or its position from 0")
        return value


@dataclass(frozen=True)
class Settings(Decision, Guarantee):
    """The options of training. A number that is None is chosen from the data."""

    section = "Model"

    method: str = option(
        cast(str, None),
        "A blend of the committee and the trees; a committee of the sites' own models (modules); kernel "
        "ridge on their summed statistics; regression with coefficients and standard errors; or boosted "
        "trees (default: blend, but committee with a flag of the kernel or the committee)",
        METHODS,
        parameter=False,
    )
    task: str = option(
        "classify", "Predict a class, a number, a count, or the time to an event", OUTCOMES, parameter=False
    )
    formula: str | None = option(
        None, "The model's terms, such as 'y ~ age * sex + log(chol) + site'", Text(), "FORMULA", **_LINEAR
    )
    complete_cases: bool = option(
        False, "Leave out the rows in which a feature is missing", Switch(), **_LINEAR
    )
    weights: str | int | None = option(None, "The column of the rows' weights", _Column(), "COL", **_LINEAR)
    exposure: str | int | None = option(
        None, "For --task count, the column of time or size behind each count", _Column(), "COL", **_LINEAR
    )
    robust: bool = option(
        False, "Robust standard errors, as for sampling weights or scattered counts", Switch(), **_LINEAR
    )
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

    @property
    def of_model(self) -> Settings:
        """Without the event of a survival model, which has no classes. Its schema records that."""
        return replace(self, positive=None) if self.outcome.timed else self

    def reading(self, columns: ColumnOptions) -> ColumnOptions:
        """The `columns` with the task, and with all else that these settings say of them."""
        given = {name: value for name, value in changed(self).items() if name in _OF_READING}
        formula = self.formula and parse(self.formula)
        for name, stated in {"label": formula.label, "time": formula.time}.items() if formula else ():
            # A position is that of an estimator's y, whatever the formula calls it.
            if stated and isinstance(named := getattr(columns, name), str) and fold(named) != fold(stated):
                raise FederationError(f"--{name} is {quote(named)}, but --formula has {quote(stated)}")
            given[name] = stated if getattr(columns, name) is None else getattr(columns, name)
        return replace(columns, task=self.task, **given)

    def as_given(self, names: Collection[str]) -> Settings:
        """If the user has named these options. One of a method implies it, even with its default value."""
        if "method" in names or self.method != "blend":
            return self
        return replace(self, method=_method_for(names) or self.method)

    def _implied_method(self) -> str | None:
        """That of the task, or of the other options. It refuses one that cannot fit."""
        able = self.outcome.methods
        if able and self.epsilon is not None:
            raise refusal(f"--task {self.task}", "the private method fits only classes and numbers")
        if able and self.method not in (None, *able):
            others = " or ".join(f"--method {name}" for name in able)
            raise FederationError(f"--method {self.method} cannot fit --task {self.task}. Use {others}")
        if able or self.method or self.epsilon is not None:
            return self.method or (able[0] if able else None)
        return _method_for(changed(self))

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", self._implied_method())
        object.__setattr__(self, "method", method_of(self))
        for name in changed(self):
            declaration = declared(type(self))[name]
            if self.epsilon is None and declaration.only_for and self.method not in declaration.only_for:
                raise FederationError(f"{declaration.flag_name} does not apply to --method {self.method}")
        if self.kernel == "laplace" and self.scaling != "standard":
            raise FederationError("--scaling does not apply to --kernel laplace, which learns the scales")
        if self.exposure is not None and self.task != "count":
            raise FederationError("--exposure needs --task count")
        if self.outcome.numeric or (self.outcome.timed and self.threshold is not None):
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


def _method_for(names: Collection[str]) -> str | None:
    """The method that giving these options implies, if any: the first that takes the most particular one."""
    takers = [each.only_for for name, each in declared(Settings).items() if name in names]
    return min(filter(None, takers), key=len)[0] if any(takers) else None
