"""The collaborative dictionary as a scikit-learn density estimator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.data.times import TimeReader
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.base import FederatedEstimator
from ppdm_mpi.estimators.messages import python_errors, warn
from ppdm_mpi.estimators.parameters import given_options, with_parameters
from ppdm_mpi.estimators.running import preparing, run, whole_number
from ppdm_mpi.estimators.tables import deal_rows, table_of
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.alarms.detection import detection_figures
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS, Scores, Watch
from ppdm_mpi.monitoring.atoms import Mixture, Prior
from ppdm_mpi.monitoring.fitting import fit, stretches
from ppdm_mpi.monitoring.protocol import (
    DictionarySettings,
    Profile,
    first_unsupported,
    join_dictionary,
    update_profile,
)
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.monitoring.timing import Series, time_places
from ppdm_mpi.monitoring.watching import Mender, describe_event, fault_labels, rows_to_learn
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.storage.atomic import PathLike, replacing

_NO_SITE = "alarms are calibrated for each site; name one with site=, or join first"


@with_parameters(DictionarySettings)
class CollaborativeDictionary(DensityMixin, FederatedEstimator):
    """A mixture whose atoms the sites share, and whose weights each site keeps to itself.

    The parameters are the flags of `ppdm dictionary fit`, and `atoms=None` chooses their number. See
    docs/python.md.

    Where a method takes `site`, that is one site's label, or one for each row. Left out, it means the only
    site that this estimator holds, as under MPI. If it holds several or none, the federation's weights are
    used, which give densities and regimes but no alarms.
    """

    prior_variance: float = Prior.variance
    sparsity: float = Prior.sparsity
    dates: str | None = None

    def fit(self, X: Any, y: Any = None, sites: Any = None, comm: Any = None) -> CollaborativeDictionary:
        """Learn from the normal rows X (n, d), an array or a DataFrame. y is ignored.

        `sites` is a number of sites to deal the rows to at random, or each row's site (n,); all sites then
        run in this process. With `comm`, an mpi4py communicator, every rank is a site, calls this with its
        own rows, and gets the atoms and its own weights. With neither there is one site. In time order, a
        number of sites get a stretch of time each.
        """
        with preparing(comm):
            prior = Prior(variance=float(self.prior_variance), sparsity=float(self.sparsity))
            settings = DictionarySettings(prior=prior, **given_options(self, DictionarySettings))
            table = table_of(X, fewest=2 if comm is None else 1)
            place, columns = self._place(len(table), sites, comm), self._column_options(X, labelled=False)
            columns = replace(columns, dates=self.dates)
            if settings.ordered and isinstance(sites, Integral):
                place = replace(place, parts=stretches(table, columns, settings, int(sites)))

        async def program(fed: Federation) -> tuple[StoredDictionary, Profile]:
            own = place.rows_of(table, fed.site.index)
            dictionary, schema, times, profile = await fit(fed, own, columns, settings, place.simulated)
            stored = StoredDictionary(dictionary, schema, times=times, names=fed.site.names or ())
            return stored, replace(profile, name=fed.site.name)

        if (outcome := self._run(place, program)) is None:
            return self
        stored = next(iter(outcome.results.values()))[0]
        stored = replace(stored, seconds=outcome.seconds, disclosure=outcome.disclosure)
        names = place.names.tolist()
        self._adopt(stored, {names[i]: (i, profile) for i, (_, profile) in outcome.results.items()})
        self._writes_shared = outcome.leads
        self._remember_columns(table.header)
        return self

    @property
    def covariances_(self) -> Floats:
        """(K, d, d), whatever the family."""
        return self._stored.dictionary.covariances

    def join(self, X: Any, site: str | int) -> CollaborativeDictionary:
        """Fit a further site's weights to its normal rows X. The atoms stay, and nothing is sent."""
        (rows, times), shared = self._normal_rows(X), self._stored.dictionary
        if site in self._held or any(own.name == site for _, own in self._held.values() if own.name):
            raise InputError(f"there already is a site {site!r}")
        taken = [number for number, _ in self._held.values()]
        number = max([shared.sites - 1, *taken]) + 1
        if not isinstance(site, str) and whole_number("site", site, least=0) not in taken:
            number = int(site)

        async def program(fed: Federation) -> Profile:
            return join_dictionary(fed, shared, rows, self.adapt, self.compare, times)

        profile = run(1, program, self._local_options()).results[0]
        self._adopt(self._stored, {**self._held, site: (number, profile)})
        return self

    def update(self, X: Any, site: Any = None) -> CollaborativeDictionary:
        """Adapt one site to its new normal rows X. The old rows are not needed, and nothing is sent."""
        (rows, times), site = self._normal_rows(X), self._one_site(site)
        number, profile = self._held[site]
        with use_threads(self.threads):
            profile = update_profile(
                self._stored.dictionary, profile, rows, times, self._local_options().seed
            )
        self._adopt(self._stored, {**self._held, site: (number, profile)})
        return self

    def score_samples(self, X: Any, site: Any = None) -> Floats:
        """Each row's log-density (n,), in the data's own units, with missing values integrated out."""
        rows = self._rows(X)
        densities = np.empty(len(rows))
        with use_threads(self.threads):
            for part, profile in self._by_site(site, len(rows)):
                densities[part] = self._mixture(profile).log_density(rows[part])
        return densities

    def score(self, X: Any, y: Any = None, site: Any = None) -> float:
        """The mean log-density."""
        return float(self.score_samples(X, site).mean())

    def predict(self, X: Any, site: Any = None) -> Ints:
        """Each row's regime (n,): its likeliest atom."""
        rows = self._rows(X)
        regimes = np.empty(len(rows), np.int64)
        with use_threads(self.threads):
            for part, profile in self._by_site(site, len(rows)):
                regimes[part] = _regimes(self._mixture(profile), rows[part])
        return regimes

    def monitor(self, X: Any, site: Any = None, false_alarms: float = FALSE_ALARMS) -> Scores:
        """Each row's `log_density`, `regime`, `p_value` and `alarm` (n,), and `blame` (n, len(variables_)).

        It also has `score` and `event` (n,), and `sensors` like `blame`: 1 for dead, 2 for stuck.
        `standing`, like `blame` too, marks the variables whose lasting shift is being allowed for.
        `false_alarms` is the share of a site's normal rows that may raise an alarm. Each call starts afresh.
        """
        series, places, scores = self._readings(X), [], []
        with use_threads(self.threads):
            for part, profile in self._by_site(site, len(series.X)):
                if profile is None:
                    raise InputError(_NO_SITE)
                rows = np.arange(len(series.X))[part]
                own = series.take(rows).sorted()
                places.append(rows if own.origins is None else rows[own.origins])
                scores.append(profile.monitor.score(own.X, false_alarms, own.times))
        return Scores.joined(scores, np.concatenate(places).argsort())

    def stream(
        self, batches: Iterable[Any], site: Any = None, false_alarms: float = FALSE_ALARMS
    ) -> Iterator[Scores]:
        """The scores of one site's consecutive batches of rows, as `monitor` gives them all at once."""
        watch, reader = self._watch(site, false_alarms), self._time_reader()
        for X in batches:
            with use_threads(self.threads):
                scores = watch.score(*self._readings(X, reader)[:3])
            watch.events()  # or else they pile up
            yield scores

    def events(self, X: Any, site: Any = None, false_alarms: float = FALSE_ALARMS) -> list[dict[str, Any]]:
        """The events in one site's rows: each one's `start`, `end`, `peak` and `blame`."""
        watch, series = self._watch(site, false_alarms), self._readings(X).sorted()
        with use_threads(self.threads):
            watch.score(*series[:3])
        return [
            describe_event(event, self._stored.schema, series.origins) for event in watch.events(last=True)
        ]

    def evaluate(
        self, X: Any, y: Any, site: Any = None, false_alarms: float = FALSE_ALARMS
    ) -> dict[str, Any]:
        """The figures of `ppdm dictionary evaluate`, for one site's rows X. y is 1 for a fault."""
        watch, series = self._watch(site, false_alarms), self._readings(X).sorted()
        rows, times = series[:2]
        if np.shape(y) != (len(rows),):
            raise InputError(f"there are {len(rows):,} rows, but the labels have the shape {np.shape(y)}")
        labels = series.alike(fault_labels(Table.from_columns(Header(("y",)), [np.asarray(y)]), 0))
        with use_threads(self.threads):
            scores = watch.score(rows, times)
        return detection_figures(labels, scores.score, scores.alarm, scores.active, times)

    def save(self, folder: PathLike) -> None:
        """Write the folder that `load` and the commands read, with a private file for each site held.

        Under MPI every rank calls this for its own file, and rank 0 adds the shared one.
        """
        check_is_fitted(self)
        shared, stored = storage.shared_path(folder), self._stored
        guard = Guard()
        for number, _ in self._held.values():
            guard.in_folder(storage.private_path(folder, number), storage.PRIVATE_KIND)
        if self._writes_shared:
            guard.in_folder(shared, storage.SHARED_KIND)
        Path(folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as staged:
            for number, profile in self._held.values():
                temporary = staged.enter_context(
                    replacing(storage.private_path(folder, number), private=True)
                )
                storage.write_private(temporary, stored, number, profile)
            if self._writes_shared:
                storage.write_shared(staged.enter_context(replacing(shared)), stored)

    @classmethod
    def _from_stored(
        cls, stored: StoredDictionary, profiles: Mapping[int, Profile]
    ) -> CollaborativeDictionary:
        family = stored.dictionary.family
        estimator = cls(
            atoms=len(stored.dictionary.atoms),
            family=family.name,
            adapt=any(profile.adapt for profile in profiles.values()),
            ordered=stored.dictionary.ordered,
            time=stored.time,
            prior_variance=family.prior.variance,
            sparsity=family.prior.sparsity,
        )
        estimator._adopt(stored, {site: (site, profile) for site, profile in profiles.items()})
        estimator._writes_shared = True
        estimator._remember_stored_columns(stored.schema)
        return estimator

    def _adopt(self, stored: StoredDictionary, held: dict[Any, tuple[int, Profile]]) -> None:
        """`held` gives, by its label, each site's number in a folder and its private part."""
        shared, schema = stored.dictionary, stored.schema
        held = {
            site: (i, replace(own, name=site) if isinstance(site, str) else own)
            for site, (i, own) in held.items()
        }
        self._stored, self._held = stored, held
        self.features_ = list(schema.features)
        self.variables_ = [column.name for column in schema.columns]
        self.means_ = shared.means
        self.weights_ = shared.counts / shared.counts.sum()
        self.history_ = shared.history
        self.sites_ = {site: number for site, (number, _) in held.items()}
        self.site_weights_ = {site: profile.monitor.mixture.weights for site, (_, profile) in held.items()}
        self.comparisons_ = {site: profile.comparison for site, (_, profile) in held.items()}
        self.disclosure_ = list(stored.disclosure)

    def _rows(self, X: Any) -> Floats:
        return self._supported(self._table(X))

    def _time_reader(self) -> TimeReader:
        return TimeReader(ColumnOptions(dates=self.dates).dates)

    def _readings(self, X: Any, reader: TimeReader | None = None) -> Series:
        """The rows as they stand, with their times if they have any. `reader` is that of earlier rows."""
        table, schema = self._table(X), self._stored.schema
        with python_errors():
            rows = self._supported(Mender(schema, reader is not None, warn)(table))
            if not (places := time_places(table, schema, self._stored.times, warn)):
                return Series(rows)
            return Series(rows, *(reader or self._time_reader()).read(table, places, warn))

    def _normal_rows(self, X: Any) -> tuple[Floats, Floats | None]:
        (rows, times, *_), stored = self._readings(X), self._stored
        if np.isnan(rows).all():
            raise InputError("there are no values to learn from")
        rows = rows_to_learn(self._table(X), stored.schema, rows, stored.dictionary, warn)
        return Series(rows, times).sorted()[:2]

    def _local_options(self) -> RunOptions:
        """For work that involves no other site."""
        options = self._place(1, None, None).options
        return RunOptions(
            seed=options.seed,
            min_rows=options.min_rows,
            threads=options.threads,
            quiet=options.quiet,
            alone=True,
            on_warning=warn,
        )

    def _one_site(self, site: Any) -> Any:
        check_is_fitted(self)
        if np.ndim(site) or (site is None and len(self._held) != 1):
            raise InputError(_NO_SITE)
        return next(iter(self._held)) if site is None else self._label(site)

    def _watch(self, site: Any, false_alarms: float) -> Watch:
        return Watch(self._profile(self._one_site(site)).monitor, false_alarms)

    def _supported(self, table: Table) -> Floats:
        schema = self._stored.schema
        rows = self._encode(table, schema, impute=False)
        if problem := first_unsupported(type(self._stored.dictionary.family), rows, schema.features):
            raise table.error(problem[1], problem[0])
        return rows

    def _by_site(self, site: Any, rows: int) -> Iterator[tuple[Ints | slice, Profile | None]]:
        """Each site's rows, and its private part. None stands for the whole federation."""
        if site is None:
            yield slice(None), next(iter(self._held.values()))[1] if len(self._held) == 1 else None
        elif np.ndim(site) == 0:
            yield slice(None), self._profile(site)
        else:
            names, parts = deal_rows(site, rows, 0)
            yield from zip(parts, map(self._profile, names.tolist()), strict=True)

    def _label(self, site: Any) -> Any:
        """A site's key in `_held`. One from a folder also answers to its name."""
        if site in self._held:
            return site
        for label, (_, profile) in self._held.items():
            if profile.name is not None and profile.name == site:
                return label
        held = ", ".join(map(repr, list(self._held)[:8])) + (", ..." if len(self._held) > 8 else "")
        raise InputError(f"there is no site {site!r} here; this estimator holds {held or 'none'}")

    def _profile(self, site: Any) -> Profile:
        return self._held[self._label(site)][1]

    def _mixture(self, profile: Profile | None) -> Mixture:
        shared = self._stored.dictionary
        return profile.monitor.mixture if profile else Mixture(shared.family, shared.atoms, self.weights_)


def _regimes(mixture: Mixture, X: Floats) -> Ints:
    return np.concatenate(list(mixture.map(lambda Z: mixture.joint(Z).log_densities.argmax(axis=0), X)))
