"""A method and an outcome that the package has never heard of go through every command."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics import intervals
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.measures import Measure, percent
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.outcomes.targets import Number
from ppdm_mpi.registry import METHODS, OUTCOMES
from ppdm_mpi.study.method import Learner, Method
from ppdm_mpi.study.predictor import Predictor

STEP_SUMS = Release(
    "step sums", "All sites learned the labels' sums on either side of the first column's mean."
)
GRADE_HITS = Release("grade hits", "All sites learned how many grades were predicted exactly.")


@dataclass(frozen=True)
class Step(Predictor):
    """One row of scores below a value of the first column, and another above it."""

    kind = "step"
    cut: float
    levels: np.ndarray

    def scores(self, X):
        return self.levels[(X[:, 0] > self.cut).astype(int)]

    def stored(self):
        return {"cut": self.cut}, {"levels": self.levels}

    @classmethod
    def restored(cls, meta, array, features, outputs):
        return cls(meta["cut"], array("levels", (2, outputs)))


class StepLearner(Learner):
    async def outputs_of(self, rows):
        """The mean target of these rows on either side, and each row's side."""
        fed, (_, X, y), census = self.task.fed, self.task.data, self.task.census
        sides = (X[:, 0] > census.moments.mean[0]).astype(int)
        sums = await fed.sum(
            STEP_SUMS, np.eye(2)[sides[rows]].T @ np.c_[census.target.encode(y), y * 0 + 1][rows]
        )
        return sums[:, :-1] / sums[:, -1:], sides

    async def fit(self):
        levels, _ = await self.outputs_of(slice(None))
        return Step(float(self.task.census.moments.mean[0]), self.task.census.target.decode(levels))

    async def held_out(self, fold):
        held = self.task.folds.among([fold])
        levels, sides = await self.outputs_of(~held)
        return levels[sides[held]], None


class StepMethod(Method):
    predictor = Step

    def releases(self, settings):
        return [STEP_SUMS]

    async def prepare(self, task):
        return StepLearner(task)


class Grade(Outcome):
    """A whole number, which counts as right only if it is hit exactly."""

    numeric, noun, rate = True, "grader", "R²"
    measures = (Measure("exact", "exact grades", percent, "exact"),)
    figure_releases = training_releases = (GRADE_HITS,)

    def describe(self, classes):
        return "a grade"

    async def target(self, fed, y, counts):
        return Number(float(await fed.sum(GRADE_HITS, y.sum())) / counts.sum(), 1.0)

    def predict(self, scores, calibration, classes, decision):
        return scores[:, 0].round(), scores[:, :0]

    def column_names(self, classes):
        return ["prediction", "unrounded"]

    def columns(self, scores, predicted, probabilities, classes):
        return [predicted, scores[:, 0]]

    async def measure(self, totals, own, detail, curve_rows):
        hits, rows = (await totals.counts(GRADE_HITS, [np.sum(own.y == own.predicted), len(own)])).tolist()
        return {
            "rows": rows,
            "exact": hits / rows,
            "intervals": {"exact": intervals.wilson(hits / rows, rows)},
        }

    async def assess(self, fed, target, own, method):
        hits, rows = (await fed.sum_counts(GRADE_HITS, [np.sum(own.y == own.predicted), len(own)])).tolist()
        return Assessment(method, rows, 1 - hits / rows, None, None, {"exact": hits / rows})


@pytest.fixture
def rows(monkeypatch, tmp_path):
    """The grade is 2 or 5, by the sign of x, and another one in every tenth row."""
    monkeypatch.setitem(METHODS.entries, "step", StepMethod())
    monkeypatch.setitem(OUTCOMES.entries, "grade", Grade())
    rng = np.random.default_rng(0)
    side = np.arange(300) // 10 % 2
    frame = pd.DataFrame({"x": 4.0 * side - 2 + rng.uniform(-1, 1, 300), "z": rng.normal(size=300)})
    frame["y"] = 2 + 3 * side + (np.arange(300) % 10 == 0)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("method", "task", "figure"),
    [("step", "grade", "exact"), ("pooled", "grade", "exact"), ("step", "classify", "accuracy")],
)
def test_they_go_through_every_command(ppdm, rows, tmp_path, method, task, figure):
    file, model, results = (tmp_path / name for name in ("rows.csv", "model.h5", "results.json"))
    flags = (file, "--sites", 3, "--method", method, "--task", task)
    text = ppdm("train", *flags, "-o", model).stdout
    assert ("Validation: exact grades" in text) == (task == "grade") and len(text.splitlines()) <= 20
    inspected = ppdm("inspect", model, "--json").json
    assert (inspected["method"], inspected["task"]) == (method, task)
    validated = ppdm("validate", *flags, "-o", results, "--json").json
    evaluated = ppdm("evaluate", model, file, "--json").json
    found = [inspected["validation"][figure], validated[figure], evaluated[figure]]
    assert found == pytest.approx([0.9] * 3, abs=0.03)
    assert ("exact grades" in ppdm("evaluate", model, file).stdout) == (task == "grade")

    ppdm("predict", model, file, "-o", tmp_path / "predicted.csv")
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    wrong = np.count_nonzero(predicted["prediction"] != 2 + 3 * (rows["x"] > 0))
    assert wrong <= (9 if method == "pooled" else 0)
    assert ("unrounded" in predicted) == (task == "grade")
    ppdm("report", model, "--results", results, "-o", tmp_path / "report.html")
    assert ("exact grades" in (tmp_path / "report.html").read_text()) == (task == "grade")
