"""`--method blend`. It knows its parts only as methods, by their names."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.blend.predictor import PARTS, Blend
from ppdm_mpi.methods.blend.sampling import OnSample
from ppdm_mpi.methods.blend.weighing import BLEND_LOSSES, Blender
from ppdm_mpi.options import declared
from ppdm_mpi.registry import METHODS
from ppdm_mpi.study import importance
from ppdm_mpi.study.census import Census, are_many_and_small
from ppdm_mpi.study.method import Learner, LeftOut, Method, Task, TooFewRowsError
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.settings import Settings

#: With fewer rows, the trees are little more than stumps, and their weight could not be told.
FEWEST_ROWS = 500
#: The trees' sums grow with the classes, so there are no trees beyond so many.
MANY_CLASSES = 32


class BlendOfBoth(Method):
    predictor = Blend
    follows_smallest_class = True

    def releases(self, settings: Settings) -> list[Release]:
        of_parts = [each for name in PARTS for each in METHODS[name].releases(replace(settings, method=name))]
        return [*of_parts, BLEND_LOSSES]

    async def prepare(self, task: Task) -> Learner:
        """The trees go first, since the committee overwrites the rows."""
        learners: dict[str, Learner] = {}
        predictors: dict[str, Predictor] = {}
        outputs: dict[str, LeftOut] = {}

        async def fit(name: str, learner: Learner) -> None:
            predictor = await learner.fit()
            # Rows that a checkpoint held would come without their fold's model, which importance needs.
            left_out = await learner.left_out(resumable=False)
            assert left_out
            learners[name], predictors[name], outputs[name] = learner, predictor, left_out

        if _has_rows_for_trees(task):
            with suppress(TooFewRowsError):
                await fit("trees", await METHODS["trees"].prepare(_for("trees", task)))
                task = replace(task, folds=learners["trees"].task.folds)
        to_shuffle = importance.held_out_rows(task, task.folds.assessed())
        committee, own = METHODS["committee"], _for("committee", task)
        sampled = bool(learners) and task.census.large
        await fit("committee", OnSample(own, committee) if sampled else await committee.prepare(own))
        return Blender(task, _in_order(learners), _in_order(predictors), _in_order(outputs), to_shuffle)

    def check(self, settings: Settings, shares_rows: bool, has_basis: bool) -> None:
        METHODS["committee"].check(settings, shares_rows, has_basis)

    async def check_width(self, fed: Federation, settings: Settings, rows: int, columns: int) -> None:
        await METHODS["committee"].check_width(fed, settings, rows, columns)

    def alternatives(self, settings: Settings) -> dict[str, Settings]:
        return {f"--method {name}": replace(settings, method=name) for name in ("pooled", "trees")}

    def reads_gaps(self, settings: Settings) -> bool:
        return True

    def features_wanted(self, columns: int) -> int:
        return METHODS["committee"].features_wanted(columns)

    def can_fold(self, fed: Federation, census: Census) -> bool:
        return METHODS["committee"].can_fold(fed, census)

    def summary(self, model: Model) -> dict[str, Any]:
        blend = _blend_in(model)
        tuned = _model_of("committee", model).trained.settings
        found = {
            name: getattr(tuned, name)
            for name, each in declared(tuned).items()
            if "committee" in each.only_for
        }
        for name in blend.parts:
            found |= METHODS[name].summary(_model_of(name, model))
        weights = {name: blend.parts[name].weight if name in blend.parts else 0.0 for name in PARTS}
        used = [f"{name} {weight:.0%}" for name, weight in weights.items() if weight]
        return found | {"title": f"Blend ({', '.join(used)})", "blend": weights}

    def facts(self, summary: Mapping[str, Any]) -> dict[str, str]:
        used = [name for name, weight in summary["blend"].items() if weight]
        return {key: value for name in used for key, value in METHODS[name].facts(summary).items()}

    def report_sections(self, model: Model, summary: Mapping[str, Any]) -> str:
        return "".join(
            METHODS[name].report_sections(_model_of(name, model), summary) for name in _blend_in(model).parts
        )


def _has_rows_for_trees(task: Task) -> bool:
    return (
        task.census.rows >= FEWEST_ROWS
        and len(task.folds) > 1
        and task.census.target.outputs <= MANY_CLASSES
        and not are_many_and_small(task.fed.site.count, task.census.rows)
    )


def _for(method: str, task: Task) -> Task:
    return replace(task, settings=replace(task.settings, method=method))


def _in_order(by_part: Mapping[str, Any]) -> dict[str, Any]:
    return {name: by_part[name] for name in PARTS if name in by_part}


def _blend_in(model: Model) -> Blend:
    assert isinstance(model.predictor, Blend)
    return model.predictor


def _model_of(part: str, model: Model) -> Model:
    """The model as if this part had been trained alone."""
    blend = _blend_in(model)
    tuned = blend.tuned if part == "committee" else None
    settings = replace(model.trained.settings, method=part, **tuned or {})
    return replace(
        model, trained=replace(model.trained, predictor=blend.parts[part].predictor, settings=settings)
    )


BLEND = BlendOfBoth()
