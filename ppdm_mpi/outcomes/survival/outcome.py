"""The outcome of `--task survival`. A score is a log hazard ratio, which is called the risk."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.decision import Decision, meaning
from ppdm_mpi.outcomes.measures import Measure, decimal
from ppdm_mpi.outcomes.outcome import Calibration, Outcome
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.outcomes.survival import baseline
from ppdm_mpi.outcomes.survival.concordance import PAIRS, measure_concordance, pair_counts
from ppdm_mpi.outcomes.survival.follow_up import events
from ppdm_mpi.outcomes.survival.risk_sets import RiskSets, relative_risks
from ppdm_mpi.outcomes.targets import WILDEST, Labels, Number, Target
from ppdm_mpi.privacy import limits

#: Such a value may be the later of two, and is still not the event.
_NO_EVENT = re.compile(r"(?i)\b(alive|living|surviv\w*|cens\w*|no|none|not)\b")


@dataclass(frozen=True, kw_only=True)
class Hazard(Number):
    """A model has one output, the risk. Labels are as in `follow_up`."""

    is_rate: ClassVar[bool] = True
    mean: float = 0.0
    scale: float = 1.0
    #: The share of the federation's rows that have the event.
    share: float

    def encode(self, y: Labels) -> Floats:
        """Whether each row has the event, standardised."""
        return (events(y)[:, None] - self.share) / (math.sqrt(self.share * (1 - self.share)) or 1.0)

    def hits(self, outputs: Floats, y: Labels) -> Floats:
        """The rows times their concordance, or NaN if a few events would show in that."""
        if events(y).sum() < limits.FEWEST_ROWS:
            return np.full(outputs.shape[1:], np.nan)
        pairs, net = np.transpose([pair_counts(y, risks).sum(axis=1) for risks in outputs[..., 0].T])
        return np.asarray(len(y) * (1 + net / np.maximum(pairs, 1)) / 2)[:, None]

    def derivatives(self, scores: Floats, y: Labels) -> NDArray[np.float32]:
        """(2, n), for these rows' own partial likelihood. A row's curvature is its expected events."""
        sets, ratios = RiskSets(y), np.exp(relative_risks(scores))
        expected = (ratios * sets.accrued(1 / sets.sums(ratios)))[:, 0].clip(max=WILDEST)
        return np.array([expected - events(y), expected], np.float32)

    def loss(self, scores: Floats, y: Labels) -> float:
        sets, risks = RiskSets(y), relative_risks(scores)
        return float(np.sum(np.log(sets.sums(np.exp(risks))) - risks[sets.rows]))


class SurvivalOutcome(Outcome):
    numeric, timed, noun, rate = False, True, "survival model", "concordance"
    methods = ("linear", "trees")
    measures = (
        Measure("concordance", "concordance", decimal, "concordance"),
        Measure("events", "events", "{:,}".format, "events"),
    )
    figure_releases = (PAIRS, *limits.RELEASES)
    training_releases = (*figure_releases, *baseline.RELEASES)

    def describe(self, classes: Sequence[str]) -> str:
        return "the time to an event"

    def objection(
        self, label: str, values: Sequence[str], rare: Sequence[str], event: str | None
    ) -> str | None:
        held = [*values, *rare]
        if len(held) > 2:
            return (
                f"the label {quote(label)} holds {listing(held)}, but --task survival needs two values: one "
                "for the event, and one for a row that is censored. Code it so at every site"
            )
        if (place := _event_among(held, event)) is None:
            return (
                f"there are no events: the label {quote(label)} holds only {listing(held)}. If that is the "
                "event, name it with --positive"
            )
        if place >= len(values):
            return (
                f"too few rows have the event {quote(held[place])} to be hidden in a total. Bring in more "
                "rows, or add --allow-row-sharing if that is permitted"
            )
        if event is None and _NO_EVENT.search(held[place]):
            return f"{quote(held[place])} would count as the event; name the event with --positive"
        return None

    def labelled(self, data: SiteData, event: str | None) -> SiteData:
        schema, place = data.schema, _event_among(data.schema.classes, event)
        assert data.times is not None and place is not None
        values = (*schema.classes[:place], *schema.classes[place + 1 :], schema.classes[place])
        coding = replace(schema.labels, levels=values)
        schema = replace(schema, labels=Vocabulary(), numeric=True, events=coding)
        return replace(data, schema=schema, y=np.where(data.y == place, data.times, -data.times))

    def summary(self, schema: Schema) -> Figures:
        return {"time": schema.time, "event": schema.events.levels[-1]}

    async def target(self, fed: Federation, y: Labels, counts: Ints) -> Target:
        happened = int(await fed.sum_counts(PAIRS, events(y).sum()))
        if happened < fed.min_rows:
            raise FederationError(
                f"the sites hold {happened} events, and a model needs at least --min-rows {fed.min_rows}"
            )
        if happened == counts.sum():
            fed.site.announce("no row is censored: the label's one value counts as the event")
        return Hazard(share=happened / int(counts.sum()))

    def predict(
        self, scores: Floats, calibration: Calibration, classes: Sequence[str], decision: Decision
    ) -> tuple[Labels, Floats]:
        return scores[:, 0], scores[:, :0]

    def column_names(self, classes: Sequence[str]) -> list[str]:
        return ["risk"]

    async def measure(
        self, totals: Totals, own: Predictions, detail: Detail, curve_rows: int | None
    ) -> Figures:
        return await measure_concordance(totals, own)

    async def assess(self, fed: Federation, target: Target, own: Predictions, method: str) -> Assessment:
        found = await measure_concordance(Totals.of(fed, own), own)
        rows, ends = found.pop("rows"), found.pop("intervals").get("concordance")
        error = 1 - found["concordance"] if ends else 0.5
        interval = ends and (1 - ends[1], 1 - ends[0])
        return Assessment(method, rows, error, interval, None, found | {"concordance_interval": ends})

    def lines(self, summary: Mapping[str, Any]) -> list[str]:
        found, figure = summary["validation"], self.measures[0]
        text = f"{figure.text(found)}, within sites" if figure.value(found) else "too few events to tell"
        return [f"Validation: {text}"]


def _event_among(values: Sequence[str], named: str | None) -> int | None:
    """The place of the event among one or two values, if it is there."""
    if len(values) == 2:
        return Decision(positive=named).positive_among(values)
    return 0 if values and meaning(values[0]) == meaning(named or "1") else None


SURVIVAL = SurvivalOutcome()
