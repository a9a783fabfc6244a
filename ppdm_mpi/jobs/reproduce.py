"""`ppdm reproduce`: the committee paper's tables, with the repeats dealt to the ranks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.data.datasets import BUNDLED, bundled_path
from ppdm_mpi.data.paper_tables import DIABETES_SHAPE, TABLES
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import SITE_ZERO, Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import GRAPHS, Terms
from ppdm_mpi.jobs.experiment import Experiment
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, load_site
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.storage.atomic import PathLike

_NO_DIABETES = "Diabetes is not bundled; name a folder that holds diabetes.csv with --data"

TEST_ERRORS = Release(
    "test errors", "Each repeat's test errors on public data went to rank 0.", "public", SITE_ZERO, "none"
)


def reproduce(
    datasets: Sequence[str] = (),
    data: PathLike | None = None,
    repeats: int = 10,
    experiment: Experiment | None = None,
    options: RunOptions | None = None,
) -> dict[str, Any] | None:
    """Mean errors and their standard errors for every table row, on the first rank."""
    design, options = experiment or Experiment(), options or RunOptions()
    wanted = [name for name in TABLES if name in (datasets or TABLES)]
    names = [name for name in wanted if name in BUNDLED or data is not None]
    rows = [(name, sites) for name in names for sites in TABLES[name]]
    if options.graph is not None and options.graph not in GRAPHS:
        raise FederationError("an edge list fits one number of sites, and the tables have many; name a graph")

    async def program(fed: Federation) -> list[Any] | None:
        site = fed.site
        await consent(
            fed, Plan("reproduce", [TEST_ERRORS], {"rows": rows, **asdict(design)}, resumable=True), 0
        )
        if names != wanted:
            site.announce(f"skipping a table: {_NO_DIABETES}")
        sets = site.shared("sets", lambda: {name: _load(name, data) for name in names})
        fed.checkpoint.bind(
            {"rows": rows, **asdict(design)}, *(array for pair in sets.values() for array in pair)
        )
        errors = (fed.checkpoint.load("errors") or {}).get("errors", [])
        for name, sites in rows[len(errors) :]:
            site.enter(f"reproducing {name}")
            site.progress(site.index * len(rows) + len(errors), repeats * len(rows))
            rng = np.random.default_rng([fed.seed, list(TABLES).index(name), sites, site.index])
            errors.append(design.errors(*sets[name], sites, options.terms(sites), rng))
            fed.checkpoint.save("errors", {"errors": errors})
        return await fed.gather(TEST_ERRORS, errors)

    # Each repeat stands in as a site, and simulates its own federations in its rank's memory.
    outcome = run_sites(repeats, program, replace(options, graph=None, privacy="masks"))
    if not outcome.leads:
        return None
    by_row = zip(*outcome.results[0] or (), strict=True)
    results = [_result(name, sites, errors) for (name, sites), errors in zip(rows, by_row, strict=True)]
    return {
        "repeats": repeats,
        "settings": asdict(design),
        "results": results,
        "means": {name: _table_mean([row for row in results if row["dataset"] == name]) for name in names},
        "skipped": [name for name in wanted if name not in names],
    }


def _load(name: str, data: PathLike | None) -> tuple[Floats, Ints]:
    path = bundled_path(name) if name in BUNDLED else _diabetes_path(Path(data or "."))
    _, X, y = simulate(1, lambda site: load_site(Federation(site, Terms()), Sources([path])))[0]
    assert y is not None
    if name not in BUNDLED and X.shape != DIABETES_SHAPE:
        raise InputError(
            f"the paper's Diabetes has {DIABETES_SHAPE} rows and features, not {X.shape}", file=path
        )
    return X, y


def _diabetes_path(folder: Path) -> Path:
    for path in (folder / "diabetes.csv", *sorted(folder.glob("*/diabetes.csv"), reverse=True)):
        if path.is_file():
            return path
    raise InputError("there is no diabetes.csv in this folder, or one level below it", file=folder)


def _result(name: str, sites: int, repeats: Sequence[dict[str, float]]) -> dict[str, Any]:
    errors = {method: np.array([repeat[method] for repeat in repeats]) for method in repeats[0]}
    n = len(repeats)
    return {
        "dataset": name,
        "modules": sites,
        **{method: float(values.mean()) for method, values in errors.items()},
        "standard_error": {m: float(v.std(ddof=1) / n**0.5) if n > 1 else None for m, v in errors.items()},
        "paper": dict(zip(("vote", "committee", "single"), TABLES[name][sites], strict=True)),
    }


def _table_mean(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The rows are independent, since each draws its own splits."""
    spreads = {
        method: [row["standard_error"][method] for row in rows] for method in rows[0]["standard_error"]
    }
    return {
        **{method: float(np.mean([row[method] for row in rows])) for method in spreads},
        "standard_error": {
            m: None if None in s else float(np.linalg.norm(s) / len(s)) for m, s in spreads.items()
        },
        "paper": {
            method: float(np.mean([row["paper"][method] for row in rows])) for method in rows[0]["paper"]
        },
    }
