"""`ppdm dictionary evaluate`: one site's alarms against its labels. Nothing is sent."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.matching import find_column, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.dictionary.readings import readings
from ppdm_mpi.jobs.dictionary.scoring import load_site
from ppdm_mpi.monitoring.alarms.detection import detection_figures
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS, Watch
from ppdm_mpi.monitoring.watching import column_places, fault_labels
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.storage.atomic import PathLike


def evaluate_alarms(
    folder: PathLike,
    file: PathLike,
    site: int | str,
    label: str | int | None = None,
    columns: ColumnOptions | None = None,
    *,
    false_alarms: float = FALSE_ALARMS,
    adapt: bool | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """The figures of `detection_figures`, for the alarms that `score_file` would write.

    `label` is the column that marks faults, by default the one that the fit was given.
    """
    stored, profile = load_site(folder, site, adapt)
    watch, parts, times = Watch(profile.monitor, false_alarms), [], []
    with use_threads(threads):
        for batch in readings(file, stored, columns):
            marks = [fault_labels(table, _label_place(table, stored.schema, label)) for table in batch.tables]
            series = batch.series
            scores = watch.score(series.X, series.times)
            parts.append((series.alike(np.concatenate(marks)), scores.score, scores.alarm, scores.active))
            times += [] if series.times is None else [series.times]
    labels, score, alarm, event = map(np.concatenate, zip(*parts, strict=True))
    if np.isnan(labels).all():
        raise InputError("no row has a label", file=file)
    return detection_figures(labels, score, alarm, event, np.concatenate(times) if times else None)


def _label_place(table: Table, schema: Schema, label: str | int | None) -> int:
    places = column_places(table, schema)
    if label is None:
        if schema.label not in places:
            raise table.error("name the column that marks faults with --label")
        return places[schema.label]
    if (name := find_column(table.header, label)) is None:
        raise table.error(no_such_column("--label", label, table.header))
    if (j := table.header.names.index(name)) in {places[column.name] for column in schema.columns}:
        raise table.error(
            f"the label {quote(name)} is one of the dictionary's features, so it gives the faults away; fit "
            f"again with --label {quote(name)}"
        )
    return j
