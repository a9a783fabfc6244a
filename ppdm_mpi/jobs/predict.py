"""`ppdm predict`: a row of output for each row of a file, in bounded memory and without MPI."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import number_text
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.unfamiliar import Familiar, Tally
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.jobs.streaming import stream_encoded
from ppdm_mpi.numerics.arrays import Floats, row_chunks
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study import explaining
from ppdm_mpi.study.model import Model, load_model


def predict(
    model_path: PathLike,
    path: PathLike,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    keep: Sequence[str] = (),
    threads: int | None = None,
    *,
    threshold: float | None = None,
    positive: str | None = None,
    at: Sequence[float] = (),
    explain: bool = False,
    warn: Warn = print_warning,
) -> int:
    """Write CSV to `output` or standard output, and count its rows. `keep` names columns to copy.

    With two classes, `positive` is predicted where its probability reaches `threshold`. Both default to the
    model's. A survival model also gives the probability of no event up to each time in `at`. With `explain`,
    each input column's effect follows.
    """
    decision = Decision(threshold=threshold, positive=positive)
    tally, _ = write_predictions(
        model_path, path, output, columns, keep, threads, decision, warn, at, explain
    )
    return tally.rows


def write_predictions(
    model_path: PathLike,
    path: PathLike,
    output: PathLike | None,
    columns: ColumnOptions | None,
    keep: Sequence[str],
    threads: int | None,
    decision: Decision,
    warn: Warn = print_warning,
    at: Sequence[float] = (),
    explain: bool = False,
) -> tuple[Tally, dict[str, Any]]:
    """Do what `predict` does. Gives the counts of all and of unfamiliar rows, and any event and threshold."""
    model = load_model(model_path)
    schema, tally = model.schema, Tally(familiar_to(model))
    decision = decision.over(model.trained.settings, schema.classes)
    Guard(model_path, path, columns).table(output, "prediction")
    names = [*model.trained.settings.outcome.column_names(schema.classes)]
    at = checked_times(model, list(dict.fromkeys(at)), warn)
    names += [*(f"survival_{number_text(time)}" for time in at), "unfamiliar"]
    names += explaining.explanation_names(schema) if explain else []
    with use_threads(threads, with_scipy=False), writing_text(output, "prediction") as file:
        for X, kept, table in stream_encoded(path, schema, columns, keep=keep, impute=False, warn=warn):
            if not tally.rows:
                file.write(csv_line([*(f"input_{name}" if name in names else name for name in kept), *names]))
            marks = tally.mark(X, table).astype(np.int64)
            for part in row_chunks(len(X), 64 * len(names)):
                passed = [cells[part] for cells in kept.values()]
                results = [*_results(model, X[part], decision, at), marks[part]]
                results += explaining.explain(model, X[part], decision).values() if explain else []
                file.write("".join(csv_lines([*passed, *results])))
            file.flush()
    if warning := tally.warning():
        warn(f"{path}: {warning}")
    return tally, decision.named(schema.classes)


def familiar_to(model: Model) -> Familiar:
    """What the model's file tells of its training data."""
    return Familiar(model.schema, int(model.trained.class_counts.sum()), model.spreads)


def checked_times(model: Model, at: Sequence[float], warn: Warn) -> list[float]:
    """The times at which survival is asked for."""
    baseline, times = model.predictor.baseline, list(map(float, at))
    if times and baseline is None:
        raise InputError("--at needs a model of --task survival")
    if not all(0 <= time < math.inf for time in times):
        raise InputError("--at takes times from 0 up, in the units of the training files")
    if baseline and max(times, default=0) > baseline.horizon:
        warn(
            f"follow-up in training ended near {baseline.horizon:.4g}, so survival up to {max(times):g} "
            "assumes that the last hazard goes on"
        )
    return times


def _results(model: Model, X: Floats, decision: Decision, at: Sequence[float]) -> list[Any]:
    """The columns of the prediction, and of any scores and probabilities."""
    scores, classes, outcome = model.scores(X), model.schema.classes, model.trained.settings.outcome
    found = outcome.columns(
        scores, *outcome.predict(scores, model.predictor.probabilities, classes, decision), classes
    )
    baseline = model.predictor.baseline
    return [*found, *baseline.survival(scores[:, 0], at).T] if baseline and at else found
