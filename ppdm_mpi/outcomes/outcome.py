"""What a value of `--task` must provide. To add one, enter it in `registry.OUTCOMES`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.measures import Headline, Measure
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.outcomes.targets import Labels, Target

#: From a model's scores to its probabilities.
Calibration = Callable[[Floats], Floats]


class Outcome(ABC):
    #: Whether the label's column holds numbers. If not, the sites agree on its classes.
    numeric: bool
    #: Whether each row also has a time. The label then says what happened at it, and is not predicted itself.
    timed = False
    #: The methods that can fit it, of which the first is the default. None if all can.
    methods: Sequence[str] | None = None
    #: What a model of it is called, and the rate by which sites are compared.
    noun: str
    rate: str
    #: Its figures, in the order in which they are shown.
    measures: Sequence[Measure]
    #: All that `measure` may release, and all that `target` and `assess` may.
    figure_releases: Sequence[Release]
    training_releases: Sequence[Release]

    @abstractmethod
    def describe(self, classes: Sequence[str]) -> str:
        """What is predicted, such as "3 classes"."""

    def objection(
        self, label: str, values: Sequence[str], rare: Sequence[str], event: str | None
    ) -> str | None:
        """What is wrong with the agreed `values` of the label, beside this site's `rare` ones."""
        return None

    def labelled(self, data: SiteData, event: str | None) -> SiteData:
        """The agreed rows with the labels that a method fits. `event` is the value of --positive."""
        return data

    def summary(self, schema: Schema) -> Figures:
        """Its own JSON values in a model's summary."""
        return {}

    @abstractmethod
    async def target(self, fed: Federation, y: Labels, counts: Ints) -> Target:
        """What a method fits, given the federation's rows by class. It refuses a constant label."""

    @abstractmethod
    def predict(
        self, scores: Floats, calibration: Calibration, classes: Sequence[str], decision: Decision
    ) -> tuple[Labels, Floats]:
        """Each row's prediction, and its probability of each class."""

    def column_names(self, classes: Sequence[str]) -> list[str]:
        """The columns that `ppdm predict` writes."""
        return ["prediction"]

    def columns(
        self, scores: Floats, predicted: Labels, probabilities: Floats, classes: Sequence[str]
    ) -> list[Any]:
        return [predicted]

    @abstractmethod
    async def measure(
        self, totals: Totals, own: Predictions, detail: Detail, curve_rows: int | None
    ) -> Figures:
        """The figures of `evaluate`, with their `rows` and `intervals`. With `curve_rows`, also curves."""

    @abstractmethod
    async def assess(self, fed: Federation, target: Target, own: Predictions, method: str) -> Assessment:
        """The fewer figures of `train`. The predictions' groups are keys that copies share too."""

    def validation(self, assessment: Assessment, classes: Sequence[str], counts: Ints) -> Figures:
        """Those as JSON values, for a model that was trained on so many rows of each class."""
        return {"rows": assessment.rows, **assessment.figures}

    def lines(self, summary: Mapping[str, Any]) -> list[str]:
        """Those as text, from a model's summary."""
        found = summary["validation"]
        return ["Validation: " + ", ".join(each.text(found) for each in self.measures if each.value(found))]

    def headlines(self, summary: Mapping[str, Any]) -> list[Headline]:
        """Those that lead the report."""
        found = summary["validation"]
        return [each.headline(found) for each in self.measures if each.value(found)]
