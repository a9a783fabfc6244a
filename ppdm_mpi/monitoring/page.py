"""The page of a dictionary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdm_mpi.monitoring.fleet import machines
from ppdm_mpi.monitoring.protocol import Profile
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.monitoring.timeline import timeline
from ppdm_mpi.report import charts
from ppdm_mpi.report.formats import number, percent, signed
from ppdm_mpi.report.heatmap import MOST_WRITTEN_ROWS, heat_map
from ppdm_mpi.report.page import render

#: Colours end at this many deviations from the federation's mean.
FARTHEST = 3.0
#: Deviations come from full covariances, which wider dictionaries are spared.
MOST_COVARIANCES = 1 << 25
MOST_TIMELINES = 12


def dictionary_page(
    stored: StoredDictionary,
    profiles: Mapping[int, Profile],
    name: str,
    scored: str | None = None,
    problems: Mapping[int, str] | None = None,
) -> str:
    """`profiles` are the private parts to show, if any. `scored` names the file that their traces show.

    With `problems`, which say why some sites' rows could not be scored, the page opens with the fleet.
    """
    labels = {site: profile.name or str(site) for site, profile in profiles.items()}
    traces = {labels[site]: profile.trace for site, profile in profiles.items() if profile.trace}
    fleet = []
    if problems is not None:
        fleet = machines(traces, {labels[site]: text for site, text in problems.items()}, stored.schema)
        traces = {machine.name: machine.trace for machine in fleet if machine.trace}
    shared = stored.dictionary
    rows, shares = shared.family.columns.rows, shared.counts / shared.counts.sum()
    objective = shared.history[:, 1] / rows
    return render(
        __package__,
        "dictionary.html",
        stored.seconds,
        name=name,
        shared=shared,
        schema=stored.schema,
        sites=shared.sites,
        site_names=stored.names,
        rows=rows,
        disclosure=stored.disclosure,
        shares=charts.bars(((f"Atom {k}", share) for k, share in enumerate(shares.tolist())), percent),
        objective=charts.curve(objective, "EM step", "Objective, nats a row", 1e-3),
        last_gain=float(objective[-1] - objective[-2]) if len(objective) > 1 else None,
        growth=charts.curve(shared.history[:, 0], "EM step", "Atoms", 5),
        timelines={
            site: timeline(trace, stored.schema) for site, trace in list(traces.items())[:MOST_TIMELINES]
        },
        fleet=fleet,
        scored=scored,
        **_atoms(stored),
        **_sites({labels[site]: profile for site, profile in profiles.items()}),
    )


def _atoms(stored: StoredDictionary) -> dict[str, Any]:
    shared, columns = stored.dictionary, stored.dictionary.family.columns
    means = shared.means
    apart = (means - columns.mean) / np.where(columns.std > 0, columns.std, np.inf)
    telling = np.sort(np.argsort(-shared.counts @ apart**2, kind="stable")[:MOST_WRITTEN_ROWS])
    features, means, apart = [stored.schema.features[j] for j in telling], means.T[telling], apart.T[telling]
    reach = float(np.clip(np.ceil(2 * np.abs(apart).max()) / 2, 0.5, FARTHEST))
    deviations = np.full(means.shape, None)
    if len(shared.atoms) * shared.family.dimension**2 <= MOST_COVARIANCES:
        deviations = np.sqrt(np.maximum(shared.covariances.diagonal(axis1=1, axis2=2).T[telling], 0))
    return {
        "means": heat_map(
            apart,
            ("Feature", features),
            ("Atom", range(len(shared.atoms))),
            lambda z: f"{signed(z)} σ",
            span=(-reach, reach),
            text=lambda i, j: number(means[i, j]),
        ),
        "moments": [
            (feature, list(zip(mean, deviation, strict=True)))
            for feature, mean, deviation in zip(features, means.tolist(), deviations.tolist(), strict=True)
        ],
    }


def _sites(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    compared = {site: profile.comparison for site, profile in profiles.items() if profile.comparison}
    results = [charts.Result(site, found.alone, found.together) for site, found in compared.items()]
    weights = None
    if profiles:
        matrix = 100 * np.array([profile.monitor.mixture.weights for profile in profiles.values()])
        atoms = ("Atom", range(matrix.shape[1]))
        weights = heat_map(matrix, ("Site", list(profiles)), atoms, "{:.0f}".format, span=(0, matrix.max()))
    chart: charts.Pairs | charts.Ranking | None = None
    if len(results) > charts.MOST_PAIRS:
        chart = charts.ranking([r.gain or 0.0 for r in results], "Gain, nats a row", number, 0.05)
    elif results:
        chart = charts.pairs(results, "Held-out log-density, nats a row", lambda v: number(v, 5), 0.05)
    return {"profiles": profiles, "compared": compared, "weights": weights, "gain_chart": chart}
