"""The choices that all sites share before a fit, and the rows from which they are made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.federation.checkpoints import State
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.kernel import GAUSSIAN, KernelSpec
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.networks.representation import Representation
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.outcomes.targets import Classes
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.folds import DEALINGS, Folds, dealings_for
from ppdm_mpi.study.selection import Isolable, select
from ppdm_mpi.study.settings import Settings


@dataclass(frozen=True)
class KernelChoice:
    landmarks: Floats
    sigma: float
    ridge: float
    spec: KernelSpec = GAUSSIAN
    scaling: str = "standard"
    #: For wide data, the directions (d, few) on which the rows are projected.
    projection: Floats | None = None
    #: What tuning found on the way, by name, for a choice on all rows to build on.
    tuned: dict[str, Floats] = field(default_factory=dict)

    @property
    def features(self) -> int:
        return len(self.landmarks) + self.spec.extra

    def state(self) -> State:
        state = {
            name: getattr(self, name) for name in ("landmarks", "sigma", "ridge", "scaling", "projection")
        }
        state |= {"family": self.spec.family, "metric": self.spec.metric}
        state |= self.spec.additive.stored() if isinstance(self.spec.additive, Ramps) else {}
        return state | {f"findings/{name}": array for name, array in self.tuned.items()}

    @classmethod
    def from_state(cls, state: State) -> KernelChoice:
        landmarks = state["landmarks"]
        ramps = (
            Ramps.restored(lambda name, _: state[name], landmarks.shape[1]) if "ramps/low" in state else None
        )
        spec = KernelSpec(state.get("family", "gaussian"), state.get("metric"), ramps)
        tuned = {name.partition("/")[2]: state[name] for name in state if name.startswith("findings/")}
        return cls(
            landmarks,
            state["sigma"],
            state["ridge"],
            spec,
            state["scaling"],
            state.get("projection"),
            tuned,
        )


@dataclass(frozen=True)
class Tuner(ABC):
    """Makes the shared choices for one kind of kernel."""

    fed: Federation
    settings: Settings
    census: Census
    #: This site's rows, scaled as far as that needs no labels.
    rows: Rows
    folds: Folds
    #: The landmarks of the final choice; none for exact modules.
    size: int
    #: At site 0, a dictionary's atoms in the features' own units.
    mixture: Gaussians | None

    @abstractmethod
    async def without(self, fold: int, for_all_rows: bool = False) -> KernelChoice:
        """A choice in which this fold's rows have no part. It is for a fit to the others, or to all rows."""

    @abstractmethod
    async def final(self, of_folds: Sequence[KernelChoice]) -> KernelChoice:
        """The choice for all rows."""

    @abstractmethod
    def encoder(self, choice: KernelChoice) -> Scaler | Representation:
        """The map from encoded rows to the space that the choice's kernel works in."""

    @abstractmethod
    def mapped(self, choice: KernelChoice, X: Floats, overwrite: bool = False) -> Floats:
        """Some of `rows`, in that space. With `overwrite`, X's memory may be reused."""

    def landmarks(self, choice: KernelChoice) -> Floats:
        """The landmarks, in that space."""
        return choice.landmarks

    async def bearing_rows(self, left_out: int | None) -> int:
        """The isolable rows that count towards the features of a fit without this fold, or to all rows."""
        isolable = self.census.isolable
        if left_out is not None and self.fed.limited:
            chosen = self.folds.index != left_out
            isolable = (await select(self.fed, self.rows.target, self.rows.y, chosen)).isolable
        return isolable.for_kernel(self.census.varying)

    @property
    def learns_from_labels(self) -> bool:
        """Whether tuning learns so much from the labels that its own rows' errors would be too low."""
        return True

    async def within_limits(self, choice: KernelChoice, fold: int | None) -> bool:
        """Whether a choice that was made without the limits has what they would have given it."""
        same_folds = fold is None or dealings_for(self.census.isolable.by_class) == DEALINGS
        return same_folds and choice.features <= limits.most_features(await self.bearing_rows(fold))

    def importance(self, choice: KernelChoice) -> Floats | None:
        """Each encoded feature's share of the influence on the scores, if this kernel can tell."""
        return None


@dataclass(frozen=True)
class Part:
    """Some of this site's rows, and how many such rows of each class all sites have."""

    rows: Rows
    #: See `Folds`.
    keys: Words
    counts: Ints
    isolable: Isolable

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @classmethod
    async def of(
        cls, fed: Federation, rows: Rows, keys: Words, chosen: NDArray[np.bool_], whole: bool = False
    ) -> Part:
        """The marked rows: see `select`."""
        chosen, counts, isolable = await select(fed, rows.target, rows.y, chosen, whole)
        return cls(rows.subset(chosen), keys[chosen], counts, isolable)

    @classmethod
    async def sampled(
        cls, fed: Federation, rows: Rows, folds: Folds, which: Sequence[int], most: int, whole: bool = False
    ) -> Part:
        """The rows of these folds, or a sample of about `most` of them. With `whole`, no class sits out.

        A class that is weighted up is sampled more in place of that, so that a rare one is still there.
        """
        share, target, chosen = most / folds.counts[list(which)].sum(), rows.target, folds.among(which)
        if share < 1:
            draws = np.random.default_rng([fed.seed, 6, fed.site.index, *which]).random(len(rows))
            chosen &= draws < share * rows.weights()
            if isinstance(target, Classes):
                rows = replace(rows, target=Classes(np.maximum(share * target.class_weights, 1)))
        return await cls.of(fed, rows, folds.keys, chosen, whole)

    async def only(self, fed: Federation, chosen: NDArray[np.bool_]) -> Part:
        return await Part.of(fed, self.rows, self.keys, chosen)

    async def thinned(self, fed: Federation, draw: int) -> Part:
        """Three quarters of the rows, and others for each `draw`. Under the limits, which ones is secret.

        Moments of whole folds, with one fold and without it, would subtract to that fold's own. A class may
        have only one row there.
        """
        # Lengths tell a group's rows apart, whatever the order of the columns.
        lengths = np.rint(64 * np.einsum("ij,ij->i", self.rows.X, self.rows.X)).astype(np.uint64)
        keys = self.keys + lengths
        if fed.limited:
            draw += int(limits.secret_generator("thinning", np.sort(keys)).integers(1 << 62))
        thinned = await self.only(fed, scrambled(keys, draw) % np.uint64(4) > 0)
        return thinned if 2 * thinned.size >= max(self.size, 2 * fed.min_rows, 4) else self
