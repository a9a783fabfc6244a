"""A latency-bandwidth model of a job's seconds, for the busiest rank of a federation of L sites:

    seconds = fixed + per_site·its sites + its rows·(per_row + L·per_module)
              + α·messages + β·bytes + μ·mask bytes

α, β and μ are fitted to runs of plain masked sums. α and β each have a part that every message pays, and a
part for crossing between ranks. A committee's per_module is timed alone, and the other terms are fitted to
each job's runs. Only the smaller federations are fitted; the larger ones check the model.

A projection has one site on each rank. Its messages and bytes are the counted ones, extended as
a·log2(L) + b·(1 - 1/L) + c·(L - 1), which is how short sums, long sums and mutual validation grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from ppdm_mpi.federation.sums.masks import mask_degree

Run = dict[str, Any]
PROJECTED = tuple(2**power for power in range(1, 11))
_TERMS = ("fixed", "per_site", "per_row")


def fit(runs: Sequence[Run]) -> dict[str, Any]:
    sizes = sorted({run["count"] for run in runs})
    fitted = [size for size in sizes if size <= max(8, sizes[-1] / 4)]
    if not {2, 4, 8} <= set(fitted) or fitted == sizes:
        return {"skipped": "the cost model needs runs with 2, 4, 8 and more sites"}
    # With two sites each summed vector is sent just once, which shows how much there is to mask.
    summed = {(run["job"], run.get("length")): run["site_bytes"] for run in runs if run["count"] == 2}
    runs = [run | {"summed_bytes": summed[run["job"], run.get("length")]} for run in runs]
    sums = [run for run in runs if run["job"] == "sums" and run["count"] in fitted]
    network = _least_relative_error([_traffic(run) for run in sums], sums, 0.0)
    model: dict[str, Any] = {
        "fitted_sites": fitted,
        "latency_microseconds": 1e6 * (network[0] + network[2]),
        "nanoseconds_per_byte": 1e9 * (network[1] + network[3]),
        "nanoseconds_per_mask_byte": 1e9 * network[4],
    }
    for job in sorted({run["job"] for run in runs}):
        model[job] = _fit_job([run for run in runs if run["job"] == job], fitted, network)
    return model


def _fit_job(runs: list[Run], fitted: list[int], network: np.ndarray) -> dict[str, Any]:
    known = [run for run in runs if run["count"] in fitted]
    # Only a committee passes each site's rows through every site's module.
    per_module = float(np.median([run["module_seconds"] for run in known])) * (runs[0]["job"] == "committee")

    def explained(run: Run) -> float:
        return float(_traffic(run) @ network + run.get("most_rows", 0) * run["count"] * per_module)

    terms = np.zeros(len(_TERMS))
    if runs[0]["job"] != "sums":
        terms = _least_relative_error([_work(run) for run in known], known, [*map(explained, known)])

    def predicted(run: Run) -> float:
        return float(_work(run) @ terms) + explained(run)

    checks = [[run["seconds"], predicted(run)] for run in runs if run["count"] not in fitted]
    errors = [abs(guess / seconds - 1) for seconds, guess in checks]
    found: dict[str, Any] = dict(zip(_TERMS, terms.tolist(), strict=True), per_module=per_module)
    found |= {"checks": checks, "mean_error": float(np.mean(errors)), "worst_error": max(errors)}
    for kind in ("strong", "weak"):
        if base := [run for run in runs if run["kind"] == kind and run["job"] != "sums"]:
            found[f"projected_seconds_{kind}"] = {
                str(ranks): predicted(_extended(base[0], runs, ranks)) for ranks in PROJECTED
            }
    return found


def _work(run: Run) -> np.ndarray:
    return np.array([1, run["count"] / run["ranks"], run.get("most_rows", 0)], float)


def _traffic(run: Run) -> np.ndarray:
    masks = run["summed_bytes"] * mask_degree(run["count"]) * run["count"] / run["ranks"]
    return np.array([run["all_messages"], run["all_bytes"], run["messages"], run["bytes"], masks], float)


def _least_relative_error(terms: Sequence[np.ndarray], runs: Sequence[Run], explained: Any) -> np.ndarray:
    seconds = np.array([run["seconds"] for run in runs])
    A = np.array(terms) / seconds[:, None]
    scale = np.maximum(np.abs(A).max(axis=0), 1e-300)
    return nnls(A / scale, 1 - np.asarray(explained) / seconds)[0] / scale


def _extended(base: Run, runs: list[Run], ranks: int) -> Run:
    """`base` with `ranks` even sites. Counts come from powers of two, which fold no site in."""
    counted = [run for run in runs if run["count"] in PROJECTED]
    growth = np.array([_growth(run["count"]) for run in counted])
    rows = base["rows"] / (base["ranks"] if base["kind"] == "weak" else ranks)
    extended = base | {"ranks": ranks, "count": ranks, "most_rows": rows}
    for key in ("messages", "bytes"):
        weights = nnls(growth, np.array([run[f"site_{key}"] for run in counted], float))[0]
        extended[key] = extended[f"all_{key}"] = float(weights @ _growth(ranks))
    return extended


def _growth(sites: int) -> list[float]:
    return [np.log2(sites), 1 - 1 / sites, sites - 1]
