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
    sites, S = summary.get("site_names") or range(model.trained.sites), model.trained.S
    return fill(
        __package__,
        "committee.html",
        summary=summary,
        numeric=model.schema.numeric,
        S=None if S is None else heat_map(100 * S, ("Module", sites), ("Site", sites), "{:.0f}".format),
        G=_weights(model, sites),
    )


def _weights(model: Model, sites: Sequence[object]) -> HeatMap | None:
    if (G := model.predictor.site_weights) is None:
        return None
    G = G if G.ndim == 2 else np.linalg.norm(G, axis=1)
    G = 100 * G / (np.abs(G).max() or 1.0)
    span = (min(G.min(), 0.0), 100.0) if len(G) <= MOST_CELLS else None
    outputs = ("Label", [model.schema.label]) if model.schema.numeric else ("Class", model.schema.classes)
    return heat_map(G, ("Module", sites), outputs, lambda g: number(round(g)), span=span)
