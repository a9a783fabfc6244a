"""A committee's part of the report: S and G."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppdm_mpi.report.formats import number
from ppdm_mpi.report.heatmap import MOST_CELLS, HeatMap, heat_map
from ppdm_mpi.report.page import fill
from ppdm_mpi.study.model import Model


def committee_sections(model: Model, summary: Mapping[str, Any]) -> str:
    sites = summary.get("site_names") or range(model.trained.sites)
    return fill(
        __package__,
        "committee.html",
        summary=summary,
        numeric=model.schema.numeric,
        S=_hit_rates(model, sites),
        G=_weights(model, sites),
    )


def _hit_rates(model: Model, sites: Sequence[object]) -> HeatMap | None:
    if (S := model.trained.S) is None:
        return None
    per_cent, rated = 100 * S, np.count_nonzero(S, axis=0)

    def text(module: int, site: int) -> str:
        return f"{per_cent[module, site]:.0f}" if rated[site] else "–"

    return heat_map(per_cent, ("Module", sites), ("Site", sites), "{:.0f}".format, text=text)


def _weights(model: Model, sites: Sequence[object]) -> HeatMap | None:
    if (G := model.predictor.site_weights) is None:
        return None
    G = G if G.ndim == 2 else np.linalg.norm(G, axis=1)
    G = 100 * G / (np.abs(G).max() or 1.0)
    span = (min(G.min(), 0.0), 100.0) if len(G) <= MOST_CELLS else None
    outputs = ("Label", [model.schema.label]) if model.schema.numeric else ("Class", model.schema.classes)
    return heat_map(G, ("Module", sites), outputs, lambda g: number(round(g)), span=span)
