"""Scoring a file's rows with one site's private density, in bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.jobs.sources import Batch, stream_encoded
from ppdm_mpi.maths.mixture.monitor import FALSE_ALARMS, Scores, check_rate
from ppdm_mpi.maths.threads import use_threads
from ppdm_mpi.protocols.dictionary import Profile, first_unsupported
from ppdm_mpi.storage import dictionary as storage
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.dictionary import StoredDictionary


@dataclass
class Scored:
    """The summary of a scored file."""

    profile: Profile
    rows: int = 0
    alarms: int = 0
    total_log_density: float = 0.0
    blamed: Counter[str] = field(default_factory=Counter)  # the alarms in which each variable came first


def score_file(
    folder: PathLike,
    file: PathLike,
    site: int,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    *,
    false_alarms: float = FALSE_ALARMS,
    adapt: bool | None = None,
    keep: Sequence[str] = (),
    all_blame: bool = False,
    threads: int | None = None,
) -> Scored:
    """Write a row of CSV for each row of `file`, to `output` or else to standard output.

    Columns that are not features pass through, as do those in `keep`. `adapt` overrides the fit's choice.
    """
    check_rate(false_alarms)
    stored, profile = storage.load_profile(folder, site)
    profile = profile if adapt is None else replace(profile, adapt=adapt)
    names, scored = [column.name for column in stored.schema.columns], Scored(profile)
    Guard(file, columns, Path(folder).glob("*.h5")).table(output, "log_density", names)
    with writing_text(output) as out, use_threads(threads):
        for number, batch in enumerate(supported_batches(file, stored, columns, keep, keep_unused=True)):
            scores = profile.monitor.score(batch.X, false_alarms)
            results = _results(scores, names, all_blame)
            if number == 0:
                out.write(csv_line([*_apart(batch.kept, results), *results]))
            out.writelines(csv_lines([*batch.kept.values(), *results.values()]))
            scored.rows += len(batch.X)
            scored.alarms += int(scores.alarm.sum())
            scored.total_log_density += float(scores.log_density.sum())
            scored.blamed.update(names[culprits[0]] for culprits in scores.culprits.values())
    return scored


def supported_batches(
    file: PathLike,
    stored: StoredDictionary,
    columns: ColumnOptions | None,
    keep: Sequence[str] = (),
    keep_unused: bool = False,
) -> Iterator[Batch]:
    """A file's rows in the dictionary's encoding. A value to which its family gives no density is refused."""
    schema, family = stored.schema, type(stored.dictionary.family)
    for batch in stream_encoded(file, schema, columns, keep=keep, keep_unused=keep_unused, impute=False):
        if problem := first_unsupported(family, batch.X, schema.features):
            raise batch.table.error(problem[1], problem[0])
        yield batch


def _results(scores: Scores, names: Sequence[str], all_blame: bool) -> dict[str, Any]:
    blame = [""] * len(scores.alarm)
    for row, culprits in scores.culprits.items():
        blame[row] = "; ".join(names[j] for j in culprits)
    results = {
        "log_density": scores.log_density,
        "regime": scores.regime,
        "p_value": scores.p_value,
        "alarm": scores.alarm.astype(np.int64),
        "blame": blame,
    }
    if all_blame:
        results.update((f"blame_{name}", nats) for name, nats in zip(names, scores.blame.T, strict=True))
    return results


def _apart(kept: dict[str, Any], results: dict[str, Any]) -> list[str]:
    """The names of the columns that pass through, changed where a result has the same one."""
    names = []
    for name in kept:
        if name in results:
            while name in results or name in kept:
                name = f"input_{name}"
        names.append(name)
    return names
