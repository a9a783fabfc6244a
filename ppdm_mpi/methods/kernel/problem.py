"""What training starts from once the shared choices are made, and what it ends with."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.federation.checkpoints import Checkpoint, State
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.kernel import GAUSSIAN, KernelModel, KernelSpec
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.predictor import Rule
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.study.settings import Settings


class SavedWork:
    """A site's own checkpointed work, which is valid only for the shared choices that it was done under."""

    def __init__(self, checkpoint: Checkpoint, *choices: Any) -> None:
        self._checkpoint = checkpoint
        digest = hashlib.sha256()
        for choice in choices if checkpoint.enabled else ():
            digest.update(np.asarray(choice).tobytes())
        self._tag = digest.hexdigest()

    def save(self, name: str, state: State) -> None:
        self._checkpoint.save(name, {**state, "tag": self._tag})

    def hold(self, name: str, state: State) -> None:
        self._checkpoint.hold(name, {**state, "tag": self._tag})

    def load(self, name: str) -> State | None:
        state = self._checkpoint.load(name)
        return state if state and state["tag"] == self._tag else None


@dataclass(frozen=True)
class Problem:
    #: With σ, γ, the scaling and the basis size filled in.
    settings: Settings
    sigma: float
    ridge: float
    #: The federation's rows in this fit, by class; for a number, one count.
    class_counts: Ints
    #: The isolable rows that count towards its features.
    bearing: int
    landmarks: Floats
    #: This site's own.
    rows: Rows
    saved_work: SavedWork
    #: Whether every site needs the model, and not only site 0.
    everywhere: bool
    spec: KernelSpec = GAUSSIAN
    #: Whether a committee's modules start from a common fit: see `pilot`.
    with_pilot: bool = False

    def at_detail(self, release: Release) -> Release:
        """The release as a sum over this problem's features and rows."""
        return release.at(len(self.landmarks) + self.spec.extra, self.bearing)

    def basis(self) -> Basis:
        return Basis(self.landmarks, self.sigma, self.spec)


@dataclass(frozen=True)
class Fit:
    """What a method makes of a problem, before it is calibrated and assessed."""

    #: None if the scores need the modules and their rule, or at a site that was not sent the modules.
    network: KernelModel | None
    #: The scores of the site's sampled rows, each left out of the fit.
    left_out: Floats
    #: The form in which pooled ridge summed its statistics.
    sum_form: str | None = None
    #: The rest is a committee's. `alone` and `votes` are like `left_out`, for its own module and for voting.
    rule: Rule | None = None
    modules: tuple[KernelModel, ...] = ()
    alone: Floats | None = None
    votes: Floats | None = None
    S: Floats | None = None
    meta_ridge: float | None = None
