"""Choosing σ, γ and the scaling by leave-one-out over all sites, on a sample if the data is large."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.tuning.scoring import best
from ppdm_mpi.methods.kernel.tuning.trials import (
    COMMITTEE_TRIAL,
    POOLED_TRIAL,
    CommitteeTrial,
    PooledTrial,
    Trial,
)
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.selection import most_features, select
from ppdm_mpi.study.settings import Settings

#: N·γ, for the federation's N rows.
PENALTIES = 10.0 ** np.arange(-5, 3.1, 0.5)
#: 1/2σ² is 2^step / (2 × the number of features), for steps in this range.
STEPS = range(-10, 11)

#: A federation of more than twice so many rows tunes on this many.
SAMPLE_ROWS = 5000
LANDMARKS = 768
#: A sample favours wide kernels, which also need the slower sums. So on one they must gain this share.
WIDER_GAIN = 0.01
#: A committee's sample keeps at least this many rows of an average site, and at most so many of an exact one.
SITE_ROWS = 200
EXACT_SITE_ROWS = 1500

_SHARED = "For tuning, a sample of every site's training rows went to every other site."
OWN_ROWS = Release("site's tuning rows", _SHARED, "rows", SITE_ZERO)
ROW_COUNTS = Release("tuning row counts", _SHARED, "public")
ALL_ROWS = Release("tuning rows", _SHARED, "rows")


def releases(settings: Settings) -> list[Release]:
    if settings.sigma and settings.ridge and settings.scaling != "tuned":
        return []
    if settings.method == "pooled":
        return [POOLED_TRIAL]
    return [*([OWN_ROWS, ROW_COUNTS, ALL_ROWS] if settings.exact else []), COMMITTEE_TRIAL]


class Choice(NamedTuple):
    loss: float
    scaling: str
    sigma: float
    ridge: float


@dataclass(frozen=True)
class _Task:
    fed: Federation
    settings: Settings
    census: Census
    rows: Rows
    ridges: Floats

    @property
    def share(self) -> float:
        """The share of the rows that takes part."""
        N, sites = self.census.rows, self.fed.site.count
        wanted = SAMPLE_ROWS if self.settings.method == "pooled" else max(SAMPLE_ROWS, SITE_ROWS * sites)
        return 1.0 if 2 * wanted >= N else wanted / N


async def tune(fed: Federation, settings: Settings, census: Census, rows: Rows, landmarks: Floats) -> Choice:
    """The given settings, and the best of the others. Rows and landmarks are standardised."""
    scalings = ("standard", "common") if settings.scaling == "tuned" else (settings.scaling,)
    if settings.sigma and settings.ridge and len(scalings) == 1:
        return Choice(math.nan, settings.scaling, settings.sigma, settings.ridge)
    fed.site.enter("tuning")
    ridges = np.array([settings.ridge]) if settings.ridge else PENALTIES / census.rows
    task = _Task(fed, settings, census, rows, ridges)
    sample = _sample(task)
    chosen, _, isolable = await select(fed, sample.target, sample.y, np.ones(len(sample), bool))
    sample, bearing = (
        replace(sample.subset(chosen), sample=np.arange(chosen.sum())),
        isolable.for_kernel(census.varying),
    )
    landmarks = landmarks[: min(LANDMARKS, most_features(bearing))]
    points, own = await _shared_rows(fed, sample.X) if settings.exact else (landmarks, None)
    choices = []
    for scaling in scalings:
        stretch = census.scaler("standard").scale / census.scaler(scaling).scale
        trial = _trial(task, replace(sample, X=sample.X * stretch), points * stretch, own, bearing)
        choices.append(await _search(task, trial, scaling))
    return min(choices, key=lambda choice: round(choice.loss, 7))


async def _search(task: _Task, trial: Trial, scaling: str) -> Choice:
    """Walk downhill in strides of two steps, and then look at both neighbours of the best."""
    tried: dict[int, Choice] = {}

    async def loss_at(step: int) -> float:
        if step not in tried and step in STEPS:
            sigma = task.settings.sigma or math.sqrt(task.census.varying / 2**step)
            losses = await trial(sigma)
            k = best(losses)
            tried[step] = Choice(float(losses[k]), scaling, sigma, float(task.ridges[k]))
            task.fed.site.progress(len(tried), max(6, len(tried) + 1))
        return tried[step].loss if step in tried else math.inf

    centre = 0
    await loss_at(centre)
    for stride in () if task.settings.sigma else (2, -2, 1, -1):
        gain = WIDER_GAIN if stride < 0 and task.share < 1 else 0
        while await loss_at(centre + stride) < (1 - gain) * await loss_at(centre) - 1e-7:
            centre += stride
    return tried[centre]


def _sample(task: _Task) -> Rows:
    share, site = task.share, task.fed.site
    if task.settings.exact:
        share = min(share, EXACT_SITE_ROWS / max(len(task.rows), 1))
    return task.rows.resampled(share, np.random.default_rng([task.fed.seed, 3, site.index])).sampled()


def _trial(task: _Task, sample: Rows, points: Floats, own: slice | None, bearing: int) -> Trial:
    fed, N = task.fed, task.census.rows
    if task.settings.method == "pooled":
        return PooledTrial(fed, sample, points, N * task.ridges, bearing)
    divisor = task.census.class_counts if task.settings.divisor == "class" else N
    shares = sample.target.counts(task.rows.y) / np.maximum(divisor, 1)
    apart = task.settings.combiner == "nearest" or fed.site.count == 1
    return CommitteeTrial(
        fed, sample, max(len(task.rows), 1) * task.ridges, shares, points, own, apart, bearing
    )


async def _shared_rows(fed: Federation, X: Floats) -> tuple[Floats, slice]:
    """All sites' tuning rows, and the place of this site's. Exact modules give them away in any case."""
    parts = await fed.gather(OWN_ROWS, X.copy())
    sizes = await fed.broadcast(ROW_COUNTS, parts and [len(part) for part in parts])
    points = await fed.broadcast(ALL_ROWS, parts and np.concatenate(parts))
    start = sum(sizes[: fed.site.index])
    return points, slice(start, start + len(X))
