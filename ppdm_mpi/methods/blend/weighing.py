"""The fits of a blend:  scores = a·(w·trees + (1 - w)·committee) + b.

Each part is first calibrated on the held-out rows, so that both give log-odds or the standardised number.
Then w is the share with the least loss on those rows, and a and b calibrate the whole. All sites learn the
summed loss at each w that is tried.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.blend.predictor import Blend, Part
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.options import changed
from ppdm_mpi.study import importance
from ppdm_mpi.study.calibration import fit_line
from ppdm_mpi.study.method import Learner, LeftOut, Task
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor

#: The trees' shares that are tried. A part that would get under a tenth is not worth its time in use.
SHARES = np.r_[0, 2:19, 20] / 20

BLEND_LOSSES = Release(
    "blend losses",
    "All sites learned the held-out loss of each mixture of the committee and the trees.",
    rows="min-rows",
)


class Blender(Learner):
    """It takes parts that are fitted, with their outputs on the same rows that they have not seen."""

    def __init__(
        self,
        task: Task,
        learners: dict[str, Learner],
        predictors: dict[str, Predictor],
        outputs: dict[str, LeftOut],
        to_shuffle: dict[int, importance.Rows],
    ) -> None:
        super().__init__(task)
        self._learners, self._predictors, self._outputs = learners, predictors, outputs
        self._to_shuffle, self.folds_to_hold_out = to_shuffle, learners["committee"].folds_to_hold_out

    async def fit(self) -> Predictor:
        """Until it is calibrated, the blend is its committee."""
        return Blend({"committee": Part(self._predictors["committee"], 1, 1)}, np.zeros(1))

    async def held_out(self, fold: int) -> tuple[Floats, Floats | None]:
        return await self._learners["committee"].held_out(fold)

    async def left_out(self, resumable: bool = True) -> LeftOut:
        return self._outputs["committee"]

    async def calibrated(self, predictor: Predictor, left_out: LeftOut) -> tuple[Predictor, Floats]:
        fed, census, target = self.task.fed, self.task.census, self.task.census.target
        assert self.task.data.y is not None
        y, raw = self.task.data.y[left_out.rows], np.array([each.outputs for each in self._outputs.values()])
        lines = [await fit_line(fed, census, y, each) for each in raw]
        factors, offsets = map(np.array, zip(*lines, strict=True))
        weights, factor, offset = np.ones(1), 1.0, np.zeros(1)
        if len(raw) > 1:
            committee, trees = factors[:, None, None] * raw + offsets[:, None]
            losses = [target.loss(committee + share * (trees - committee), y) for share in SHARES]
            share = SHARES[(await fed.sum(BLEND_LOSSES, losses)).argmin()]
            weights = np.array([1 - share, share]).round(2)
            factor, offset = await fit_line(fed, census, y, committee + share * (trees - committee))
        factors, offset = factor * weights * factors, factor * weights @ offsets + offset
        # A number's parts give it in the label's units, so each brings the label's mean along.
        shift = target.decode(offset) - factors.sum() * target.decode(0 * offset)

        def blend_of(predictors: list[Predictor]) -> Blend:
            parts = map(Part, predictors, weights.tolist(), factors.tolist())
            return Blend(dict(zip(self._learners, parts, strict=True)), shift)

        models = {
            fold: blend_of([part for each in self._learners.values() if (part := each.without(fold))])
            for fold in self.folds_to_hold_out
        }
        shares = await importance.by_shuffling(self.task, self._to_shuffle, models) if models else None
        if shares is None and weights[0] == 1:
            shares = self._predictors["committee"].importance()
        blend = replace(blend_of([*self._predictors.values()]), shares=shares)
        return blend, np.tensordot(factors, raw, 1) + offset

    async def recorded(self, trained: Trained) -> Trained:
        assert isinstance(trained.predictor, Blend)
        found = await self._learners["committee"].recorded(trained)
        asked = changed(trained.settings)
        tuned = {name: value for name, value in changed(found.settings).items() if name not in asked}
        return replace(found, predictor=replace(trained.predictor, tuned=tuned), settings=trained.settings)
