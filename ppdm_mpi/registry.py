"""The methods and the outcomes by name. Each is imported when it is first used, so commands start quickly."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Generic, TypeVar

from ppdm_mpi.options import Choice

if TYPE_CHECKING:
    from ppdm_mpi.outcomes.outcome import Outcome
    from ppdm_mpi.study.method import Method
    from ppdm_mpi.study.predictor import Predictor

T = TypeVar("T")


class Registry(Choice, Generic[T]):
    """The values of a flag, each with its object or the "module:name" of that."""

    def __init__(self, **entries: T | str) -> None:
        self.entries = entries

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(self.entries)

    def __getitem__(self, word: str) -> T:
        entry = self.entries[word]
        found: T = resolve_name(entry) if isinstance(entry, str) else entry
        return found


METHODS: Registry[Method] = Registry(
    blend="ppdm_mpi.methods.blend.method:BLEND",
    committee="ppdm_mpi.methods.kernel.method:COMMITTEE",
    pooled="ppdm_mpi.methods.kernel.method:POOLED",
    linear="ppdm_mpi.methods.linear.method:LINEAR",
    trees="ppdm_mpi.methods.trees.method:TREES",
    private="ppdm_mpi.methods.private.method:PRIVATE",
)
OUTCOMES: Registry[Outcome] = Registry(
    classify="ppdm_mpi.outcomes.classes.outcome:CLASSES",
    regress="ppdm_mpi.outcomes.number.outcome:NUMBER",
    count="ppdm_mpi.outcomes.number.count:COUNT",
    survival="ppdm_mpi.outcomes.survival.outcome:SURVIVAL",
)
#: Short cuts to the methods' `predictor`, so that using a model imports none of the code that trains one.
_PREDICTORS = {
    "blend": "ppdm_mpi.methods.blend.predictor:Blend",
    "committee": "ppdm_mpi.methods.kernel.predictor:KernelPredictor",
    "pooled": "ppdm_mpi.methods.kernel.predictor:KernelPredictor",
    "linear": "ppdm_mpi.methods.linear.predictor:LinearModel",
    "trees": "ppdm_mpi.methods.trees.forest:Trees",
}


def predictor_of(method: str) -> type[Predictor]:
    """The kind of model that a method gives."""
    return resolve_name(_PREDICTORS[method]) if method in _PREDICTORS else METHODS[method].predictor
