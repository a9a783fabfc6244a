"""What a value of `--method` must provide. To add one, enter it in `registry.METHODS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.limits import MOST_INDICATORS
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.privacy.noise import NoisySums
from ppdm_mpi.privacy.rows import PrivateRows
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.folds import Folds
from ppdm_mpi.study.model import Model, Trained
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.settings import Settings


class TooFewRowsError(FederationError):
    """A method has too few rows. All sites raise it at the same step, so they can go on without it."""


class SeparationError(FederationError):
    """A fit without a penalty has no minimum. All sites raise it at the same step."""


@dataclass(frozen=True)
class Task:
    """One site's rows, and what all sites know of them before a method begins."""

    fed: Federation
    settings: Settings
    #: The method may overwrite its X.
    data: SiteData
    census: Census
    folds: Folds
    #: An order of the features that is the same for any file layout.
    column_order: Ints
    #: At site 0, a dictionary's atoms in the features' own units, if `--basis` names one.
    mixture: Gaussians | None
    #: Whether every site needs the model, and not only site 0.
    everywhere: bool


class LeftOut(NamedTuple):
    """Outputs, as the census's target encodes labels, for some rows that the model has not seen."""

    rows: Ints
    outputs: Floats
    #: Those of a model of this site's rows alone, if one was fitted.
    alone: Floats | None
    #: "held-out" or "leave-one-out".
    method: str


class Learner(ABC):
    """One site's part in the fits of one run. `fit` comes first, and then `held_out` for each fold."""

    #: Whether `held_out` also fits this site's rows alone.
    compares_alone = False

    def __init__(self, task: Task) -> None:
        self.task = task
        self.folds_to_hold_out: Sequence[int] = task.folds.assessed() if len(task.folds) > 1 else ()

    @abstractmethod
    async def fit(self) -> Predictor:
        """The model of all rows."""

    @abstractmethod
    async def held_out(self, fold: int) -> tuple[Floats, Floats | None]:
        """The outputs at this site's rows of the fold, of a model without them: together, and alone."""

    def without(self, fold: int) -> Predictor | None:
        """The model without a fold, not yet calibrated, if it is at hand once the fold has been held out."""
        return None

    def leave_one_out(self) -> LeftOut | None:
        """What stands in if no fold is held out. Without it, the run gives no figure."""
        return None

    async def left_out(self, resumable: bool = True) -> LeftOut | None:
        """The outputs of the folds that are held out, or else those of `leave_one_out`."""
        task, folds = self.task, self.folds_to_hold_out
        if not folds:
            return self.leave_one_out()
        state = resumable and await resume(task.fed, "held_out")
        state = state or {"done": 0, "scores": np.zeros((2, len(task.data.X), task.census.target.outputs))}
        together, alone = scores = state["scores"]
        for done, fold in list(enumerate(folds, 1))[state["done"] :]:
            held = task.folds.among([fold])
            together[held], of_site = await self.held_out(fold)
            alone[held] = 0 if of_site is None else of_site
            if resumable:
                task.fed.checkpoint.save("held_out", {"done": done, "scores": scores}, done)
        rows = np.flatnonzero(task.folds.among(folds))
        return LeftOut(rows, together[rows], alone[rows] if self.compares_alone else None, "held-out")

    async def calibrated(self, predictor: Predictor, left_out: LeftOut) -> tuple[Predictor, Floats]:
        """The model once it is calibrated on the rows left out, and its outputs there."""
        return predictor, left_out.outputs

    async def recorded(self, trained: Trained) -> Trained:
        """The result, with all that this method chose or found filled in."""
        return trained


class Method(ABC):
    #: The kind of model that it gives.
    predictor: type[Predictor]
    #: Whether it has work enough for `--checkpoint` to save.
    resumable = True
    #: Whether its detail follows the smallest class, so that negligible classes had better sit out.
    follows_smallest_class = False
    #: A category with more levels reaches it as each level's mean outcome.
    most_indicators = MOST_INDICATORS

    @abstractmethod
    def releases(self, settings: Settings) -> Sequence[Release]:
        """All that it may release."""

    @abstractmethod
    async def prepare(self, task: Task) -> Learner:
        """Make the choices that the fits share."""

    def check(self, settings: Settings, shares_rows: bool, has_basis: bool) -> None:
        """Refuse what cannot work, before any file is read."""
        if has_basis:
            raise FederationError(
                f"--basis does not apply to --method {settings.method}, which has no landmarks"
            )

    def check_features(self, count: int) -> None:
        """Refuse so many features, whatever the rows."""
        return

    async def check_width(self, fed: Federation, settings: Settings, rows: int, columns: int) -> None:
        """Refuse a table that is far too wide for its rows, before the slow agreement on its columns."""
        return

    def alternatives(self, settings: Settings) -> dict[str, Settings]:
        """The runs to offer when a policy refuses this one, the nearest first, by their flags."""
        return {}

    def reads_gaps(self, settings: Settings) -> bool:
        """Whether it takes NaN for a gap. If not, the federation's means fill the gaps first."""
        return False

    def features_wanted(self, columns: int) -> int:
        """The detail that it needs. If tiny sites would cost it that, the largest site trains alone."""
        return 1 + columns

    def can_fold(self, fed: Federation, census: Census) -> bool:
        """Whether the rows can bear its sums fold by fold."""
        return True

    def summary(self, model: Model) -> dict[str, Any]:
        """Its own JSON values for `train --json` and `inspect`."""
        return {"title": f"{model.trained.settings.method.capitalize()} model"}

    def facts(self, summary: Mapping[str, Any]) -> dict[str, str]:
        """Its settings for a reader, by their names."""
        return {}

    def text(self, summary: Mapping[str, Any]) -> list[str]:
        """Its own lines of what `train` prints."""
        return []

    def report_sections(self, model: Model, summary: Mapping[str, Any]) -> str:
        """Its own part of the report, as HTML."""
        return ""


class NoisyFit(NamedTuple):
    schema: Schema
    predictor: Predictor
    #: With noise, and one count for a number.
    class_counts: Ints


class NoisyMethod(Method):
    """A method for --epsilon. It gets the rows in the schema file's encoding, and only noisy sums of them."""

    async def prepare(self, task: Task) -> Learner:
        raise FederationError(f"--method {task.settings.method} needs --epsilon")

    @abstractmethod
    def check_schema(self, settings: Settings, columns: ColumnOptions) -> None:
        """Refuse what the schema file shows cannot work, before any budget is spent."""

    @abstractmethod
    async def fit(self, sums: NoisySums, rows: PrivateRows) -> NoisyFit:
        """Train, and spend all that is left of the budget. Every site gets the model."""
