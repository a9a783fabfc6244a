"""A latency-bandwidth model of a job's seconds on P ranks, for its busiest rank:

    seconds = fixed + rows·(per_row + P·per_row_and_site) + α·messages + β·bytes + μ·mask bytes

α, β and μ are fitted to runs of plain masked sums, and the other terms to each job's runs. Only the smaller
sizes are fitted; the larger ones check the model. For a projection, messages and bytes are extended as
a·log2(P) + b·(1 - 1/P) + c·(P - 1), which is how short sums, long sums and mutual validation grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from ppdm_mpi.protocols.masks import mask_degree

Run = dict[str, Any]
PROJECTED = (32, 64, 128, 256, 512, 1024)


def fit(runs: Sequence[Run]) -> dict[str, Any]:
    sizes = sorted({run["ranks"] for run in runs})
    fitted = [size for size in sizes if size <= sizes[-1] / 2]
    if not {2, 4, 8} <= set(fitted):
        return {"skipped": "the cost model needs runs on 2, 4, 8 and at least 16 ranks"}
    # With two sites each summed vector is sent just once, which shows how much there is to mask.
    summed = {(run["job"], run.get("length")): run["bytes"] for run in runs if run["ranks"] == 2}
    runs = [run | {"summed_bytes": summed[run["job"], run.get("length")]} for run in runs]
    sums = [run for run in runs if run["job"] == "sums" and run["ranks"] in fitted]
    network = _least_relative_error([_traffic(run) for run in sums], sums, 0.0)
    model: dict[str, Any] = {
        "fitted_ranks": fitted,
        "latency_microseconds": 1e6 * network[0],
        "nanoseconds_per_byte": 1e9 * network[1],
        "nanoseconds_per_mask_byte": 1e9 * network[2],
    }
    for job in sorted({run["job"] for run in runs}):
        model[job] = _fit_job([run for run in runs if run["job"] == job], fitted, network)
    return model


def _fit_job(runs: list[Run], fitted: list[int], network: np.ndarray) -> dict[str, Any]:
    known = [run for run in runs if run["ranks"] in fitted]
    terms = np.zeros(3)
    if runs[0]["job"] != "sums":
        terms = _least_relative_error(
            [_work(run) for run in known], known, [_traffic(r) @ network for r in known]
        )

    def predicted(run: Run) -> float:
        return float(_work(run) @ terms + _traffic(run) @ network)

    errors = [abs(predicted(run) / run["seconds"] - 1) for run in runs if run["ranks"] not in fitted]
    found = dict(zip(("fixed", "per_row", "per_row_and_site"), terms.tolist(), strict=True))
    found |= {"unfitted_runs": len(errors), "mean_error": float(np.mean(errors)), "worst_error": max(errors)}
    if runs[0]["job"] == "sums":
        return found
    projections = {}
    for kind in sorted({run["kind"] for run in runs}):
        even = [run for run in runs if (run["kind"], run["sites"]) == (kind, "even")]
        sizes = sorted({*(run["ranks"] for run in even), *PROJECTED})
        projections[f"projected_seconds_{kind}"] = {str(P): predicted(_extended(even, P)) for P in sizes}
    return found | projections


def _work(run: Run) -> np.ndarray:
    """Only a committee passes each site's rows through every site's module."""
    rows = run.get("most_rows", 0)
    return np.array([1, rows, rows * run["ranks"] * (run["job"] == "committee")], float)


def _traffic(run: Run) -> np.ndarray:
    return np.array([run["messages"], run["bytes"], run["summed_bytes"] * mask_degree(run["ranks"])], float)


def _least_relative_error(terms: Sequence[np.ndarray], runs: Sequence[Run], explained: Any) -> np.ndarray:
    seconds = np.array([run["seconds"] for run in runs])
    A = np.array(terms) / seconds[:, None]
    scale = np.maximum(np.abs(A).max(axis=0), 1e-300)
    return nnls(A / scale, 1 - np.asarray(explained) / seconds)[0] / scale


def _extended(even: list[Run], ranks: int) -> Run:
    """The run that `ranks` even sites would make. Counts come from powers of two, which fold no site in."""
    if measured := [run for run in even if run["ranks"] == ranks]:
        return measured[0]
    exact = [run for run in even if run["ranks"] > 1 and not run["ranks"] & run["ranks"] - 1]
    growth = np.array([_growth(run["ranks"]) for run in exact])
    counts = {
        key: float(nnls(growth, np.array([run[key] for run in exact], float))[0] @ _growth(ranks))
        for key in ("messages", "bytes")
    }
    rows = even[-1]["most_rows"] if even[-1]["kind"] == "weak" else even[-1]["rows"] / ranks
    return even[-1] | counts | {"ranks": ranks, "most_rows": rows}


def _growth(ranks: int) -> list[float]:
    return [np.log2(ranks), 1 - 1 / ranks, ranks - 1]
