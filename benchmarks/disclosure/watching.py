"""Running the product unchanged, and noting what site 0 is given while it follows every rule."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.disclosure.studies import Study
from ppdm_mpi import api
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.pooled.iterative import Iterative
from ppdm_mpi.methods.kernel.pooled.solvers import Direct
from ppdm_mpi.methods.kernel.tuning import columns
from ppdm_mpi.methods.kernel.tuning.metric_search import MetricSearch
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study import folds
from ppdm_mpi.study.describing import quantiles


class Sum(NamedTuple):
    total: Any
    own: Any
    #: The public basis of the latest fit, which every site builds for itself.
    basis: Any

    @property
    def others(self) -> Any:
        return self.total - self.own


@dataclass
class Seen:
    """What site 0 holds after a run."""

    study: Study
    #: By topic, in the order of the run.
    sums: dict[str, list[Sum]] = field(default_factory=lambda: defaultdict(list))
    broadcasts: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    #: The weights that travelled, by their sender.
    modules: dict[int, Floats] = field(default_factory=dict)
    #: By feature, the edges of its histogram and the other sites' rows between them.
    histograms: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)
    #: The public scaler and order of columns from which a row's key follows.
    hashed_by: tuple[Any, Any] | None = None
    basis: Any = None
    model: Any = None

    def read(self, rows: Floats) -> Floats:
        """The rows' features, with NaN for the values that the sites agreed to read as gaps."""
        X = rows[:, :-1].copy()
        for name, codes in self.model.schema.column_missing.items() if self.model else ():
            column = X[:, self.model.schema.features.index(name)]
            column[np.isin(column, np.array(codes, float))] = np.nan
        return X

    def mapped(self, rows: Floats) -> Floats:
        """The rows' features in the space that the kernel works in."""
        return np.asarray(self.model.predictor.scaler.apply(self.read(rows)))

    def targets(self, rows: Floats) -> Floats:
        if self.study.numeric:
            return np.asarray(self.model.predictor.label.encode(rows[:, -1]))
        return (rows[:, -1:] == np.array(self.model.schema.classes, float)).astype(float)


class _InterruptedError(FederationError):
    pass


def watch_training(study: Study, limited: bool, stop_at: str | None = None, **settings: Any) -> Seen:
    """With `stop_at`, the run breaks off after the first sum of that topic, and resumes from a checkpoint."""
    seen = Seen(study)
    chosen = api.Settings(task="regress" if study.numeric else "classify", **settings)
    with written(study) as (folder, sources):
        options = run_options(study, limited, checkpoint=folder / "saved" if stop_at else None)
        if stop_at:
            with watching(seen, stop_at), suppress(_InterruptedError):
                api.train(sources, None, chosen, options)
            del seen.sums[stop_at]
        with watching(seen):
            seen.model = api.train(sources, None, chosen, options)
    return seen


def run_options(study: Study, limited: bool, **more: Any) -> api.RunOptions:
    return api.RunOptions(
        alone=True, seed=study.seed, allow_row_sharing=not limited, on_warning=lambda text: None, **more
    )


@contextmanager
def written(study: Study, last_feature: str = "%.17g") -> Iterator[tuple[Path, api.Sources]]:
    """A folder with the sites' files. The last feature has the given format."""
    features = study.sites[0].shape[1] - 1
    header = ",".join([*(f"x{j}" for j in range(features)), "label"])
    formats = [*["%.17g"] * (features - 1), last_feature, "%.17g"]
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, f"{site}.csv") for site in range(len(study.sites))]
        for path, rows in zip(paths, study.sites, strict=True):
            np.savetxt(path, rows, formats, ",", header=header, comments="")
        # A label that is nearly always 0 at some sites would stop the run as suspect.
        yield Path(name), api.Sources(paths, columns=ColumnOptions(accept=("label",) * study.numeric))


@contextmanager
def watching(seen: Seen, stop_at: str | None = None) -> Iterator[None]:
    """Each wrapper gets the function that it stands in for, and returns what that does."""

    async def summed(inner: Any, fed: Federation, release: Any, values: Any, *more: Any, **named: Any) -> Any:
        own, total = np.array(values), await inner(fed, release, values, *more, **named)
        if fed.site.index == 0:
            seen.sums[release.topic].append(Sum(total.copy(), own, seen.basis))
            if release.topic == stop_at:
                raise _InterruptedError("the run was broken off")
        return total

    async def broadcast(inner: Any, fed: Federation, release: Any, value: Any) -> Any:
        if fed.site.index == 0:
            seen.broadcasts[release.topic].append(value)
        return await inner(fed, release, value)

    async def received(inner: Any, fed: Federation, *more: Any) -> Any:
        message = await inner(fed, *more)
        if fed.site.index == 0 and message.kind == "module":
            seen.modules[message.sender] = message.arrays[0]
        return message

    def trial(inner: Any, search: MetricSearch, basis: Any, *more: Any) -> Any:
        seen.basis = basis if search.fed.site.index == 0 else seen.basis
        return inner(search, basis, *more)

    def fit(inner: Any, solver: Any, party: Any, problem: Any, basis: Any) -> Any:
        seen.basis = basis if party.fed.site.index == 0 else seen.basis
        return inner(solver, party, problem, basis)

    async def counted(inner: Any, fed: Federation, X: Floats, *more: Any) -> Any:
        found = await inner(fed, X, *more)
        for j, each in found.items() if fed.site.index == 0 else ():
            seen.histograms[j] = each.edges, np.diff(each.below - np.sort(X[:, j]).searchsorted(each.edges))
        return found

    def keyed(inner: Any, X: Floats, scaler: Any, order: Any, site: int) -> Any:
        seen.hashed_by = scaler, order
        return inner(X, scaler, order, site)

    def around(wrapper: Any, inner: Any) -> Any:
        return lambda *given, **named: wrapper(inner, *given, **named)

    with ExitStack() as stack:
        for owner, name, wrapper in (
            (Federation, "sum", summed),
            (Federation, "sum_counts", summed),
            (Federation, "broadcast", broadcast),
            (Federation, "receive", received),
            (MetricSearch, "_fits", trial),
            (Direct, "fit", fit),
            (Iterative, "fit", fit),
            (columns, "column_histograms", counted),
            (quantiles, "column_histograms", counted),
            (folds, "_keys_of_rows", keyed),
        ):
            stack.enter_context(mock.patch.object(owner, name, around(wrapper, getattr(owner, name))))
        yield
