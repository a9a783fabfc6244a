"""How well alarms find labelled faults. Each row counts for itself: there is no point adjustment."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppdm_mpi.monitoring.alarms.runs import episodes
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints


def detection_figures(
    labels: Floats, score: Floats, alarm: Flags, event: Ints, times: Floats | None = None
) -> dict[str, Any]:
    """JSON values, of which those that the rows cannot tell are None.

    `labels` is 1 for a faulty row, 0 for a normal one, and NaN for one that is left out. A *fault* is a run
    of faulty rows, and a *false episode* a run of alarms that touches none.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

    faulty, normal = labels == 1, labels == 0
    hits, false, missed = (int(rows.sum()) for rows in (alarm & faulty, alarm & normal, ~alarm & faulty))
    known, both = faulty | normal, faulty.any() and normal.any()
    faults = episodes(faulty)
    first_alarms, first_events = _first_within(alarm, faults), _first_within(event > 0, faults)
    caught = first_events >= 0
    delays = (first_events - faults[:, 0])[caught]
    waits = np.empty(0) if times is None else (times[first_events] - times[faults[:, 0]])[caught]
    runs = episodes(alarm)
    return {
        "rows": int(known.sum()),
        "faulty_rows": hits + missed,
        "alarms": hits + false,
        "f1": _share(2 * hits, 2 * hits + false + missed),
        "precision": _share(hits, hits + false),
        "recall": _share(hits, hits + missed),
        "false_alarm_rate": _share(false, int(normal.sum())),
        "missed_alarm_rate": _share(missed, hits + missed),
        "auc": float(roc_auc_score(faulty[known], score[known])) if both else None,
        "average_precision": float(average_precision_score(faulty[known], score[known])) if both else None,
        "faults": len(faults),
        "faults_with_alarms": int((first_alarms >= 0).sum()),
        "false_episodes": int(((_first_within(faulty, runs) < 0) & (_first_within(normal, runs) >= 0)).sum()),
        "events": int(event.max(initial=0)),
        "faults_caught": int(caught.sum()),
        "false_events": len(np.setdiff1d(event[normal], np.append(event[faulty], 0))),
        "mean_delay": _mean(delays),
        "median_delay": float(np.median(delays)) if len(delays) else None,
        "mean_delay_time": _mean(waits[~np.isnan(waits)]),
    }


def _first_within(flags: Flags, stretches: Ints) -> Ints:
    """The first set row of each stretch (start, stop), or -1."""
    rows = np.append(np.flatnonzero(flags), len(flags))
    first = rows[np.searchsorted(rows, stretches[:, 0])]
    return np.where(first < stretches[:, 1], first, -1)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: Floats | Ints) -> float | None:
    return float(values.mean()) if len(values) else None
