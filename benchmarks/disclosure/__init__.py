"""What one site that follows every rule can work out from what it is sent, less its own part.

Each channel is measured with the limits on detail and without them. A row is recovered if a guess comes
within 0.05 deviations of it in every column. The AUC is that of telling whether a known record took part,
where 0.5 is chance. The site has no further sample of the population, and its searches are short, so all
figures are lower bounds.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from benchmarks.disclosure import adjusted, dictionary, evaluation, lone_rows, tables, training, trees


def run(quick: bool) -> dict[str, Any]:
    started, channels, cases = time.perf_counter(), {}, {}
    for side, limited in (("without_limits", False), ("with_limits", True)):
        parts = (training, trees, lone_rows, adjusted, evaluation, dictionary, tables)
        cases[side] = rows = [row for part in parts for row in part.measure(limited, quick)]
        for name in dict.fromkeys(row["channel"] for row in rows):
            channels.setdefault(name, {})[side] = summary([row for row in rows if row["channel"] == name])
    return {"seconds": time.perf_counter() - started, "channels": channels, **cases}


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The rows recovered in all these cases, and their worst and mean AUC. None is what was not tried."""
    counts, areas = ([row[key] for row in rows if row[key] is not None] for key in ("recovered", "auc"))
    return {
        "recovered": sum(counts) if counts else None,
        "worst_auc": max(areas, default=None),
        "mean_auc": float(np.mean(areas)) if areas else None,
    }
