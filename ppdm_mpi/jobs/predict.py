"""`ppdm predict`: a row of output for each row of a file, in bounded memory and without MPI."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.jobs.sources import stream_encoded
from ppdm_mpi.maths.classifier import row_chunks
from ppdm_mpi.maths.threads import use_threads
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import Model, load_model


def predict(
    model_path: PathLike,
    path: PathLike,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    keep: Sequence[str] = (),
    threads: int | None = None,
) -> int:
    """Write CSV to `output` or standard output, and count its rows. `keep` names columns to copy."""
    model, rows = load_model(model_path), -1
    Guard(model_path, path, columns).table(output, "prediction", [c.name for c in model.schema.columns])
    with use_threads(threads), writing_text(output) as file:
        for lines in _lines(model, path, columns, keep):
            file.write("".join(lines))
            rows += len(lines)
    return rows


def _lines(
    model: Model, path: PathLike, columns: ColumnOptions | None, keep: Sequence[str]
) -> Iterator[list[str]]:
    classes, classifier = model.schema.classes, model.classifier
    names = ["prediction", *(f"{what}_{name}" for what in ("score", "probability") for name in classes)]
    for number, (X, kept, _) in enumerate(stream_encoded(path, model.schema, columns, keep=keep)):
        if number == 0:
            yield [csv_line([*(f"input_{name}" if name in names else name for name in kept), *names])]
        for part in row_chunks(len(X), 64 * len(names)):
            scores = classifier.scores(X[part])
            predictions = np.array(classes, dtype=object)[scores.argmax(axis=1)].tolist()
            passed = [cells[part] for cells in kept.values()]
            yield csv_lines([*passed, predictions, *scores.T, *classifier.probabilities(scores).T])
