"""Learning a dictionary together, joining one later, and updating a site.

Site s ends with the density Σ_k π_sk·f(x | θ_k), with shared atoms θ and weights π_s of its own.
What the sites learn on the way is in RELEASES. A site that joins later, or updates, sends nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.moments import RELEASES as MOMENTS
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.monitoring.alarms.holdout import SHARED_ROWS_IN_ORDER, HeldOut, History, LastStep, no_tails
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.alarms.updating import updated
from ppdm_mpi.monitoring.atoms import FAMILIES, Columns, DiagonalGaussian, Family, FullGaussian, Mixture
from ppdm_mpi.monitoring.protocol.alone import compare_with_alone
from ppdm_mpi.monitoring.protocol.em import THIN_ATOMS, fewest_rows
from ppdm_mpi.monitoring.protocol.results import Dictionary, DictionarySettings, Profile
from ppdm_mpi.monitoring.protocol.search import MOST_FINAL_STEPS, Search, search_atoms
from ppdm_mpi.monitoring.protocol.search import RELEASES as SEARCH
from ppdm_mpi.numerics.arrays import Floats, Ints

WEIGHT_TOLERANCE = 1e-8
SHORT_HISTORY = 100  # rows in time order
MOST_STATISTICS = 500_000  # for one atom; a full Gaussian on 1,000 columns has about as many

ROWS = Release("rows", "All sites learned the federation's number of rows.")
SURPRISES = Release(
    "held-out surprises", "All sites learned the federation's histograms of how unusual held-out rows were."
)
RELEASES = (ROWS, *MOMENTS, *SEARCH, SURPRISES)


async def learn_dictionary(
    fed: Federation,
    X: Floats,
    settings: DictionarySettings,
    names: Sequence[str] | None = None,
    variable: Ints | None = None,
    times: Floats | None = None,
    takes_part: bool = True,
) -> tuple[Dictionary, Profile]:
    """Learn from this site's rows X (n, d), in which NaN is a missing value.

    `names` are the columns' names for messages. `variable` (d,) counts up from 0, and gives the one-hot
    columns of a category the same number. `times` (n,) show the gaps between rows in time order. A site that
    `takes_part` in no sum joins the finished dictionary.
    """
    site = fed.site
    site.enter("summing column moments")
    fed.checkpoint.bind(settings, X)
    rows = X if takes_part else X[:0]
    family = await _agree_on_family(fed, rows, settings, names, variable)

    site.enter("learning atoms")
    search, step = await search_atoms(fed, Search.from_nothing(family), rows, settings.atoms, site.progress)
    if settings.atoms is not None and len(step.after) < settings.atoms:
        site.announce(
            f"kept {len(step.after)} of the {settings.atoms} atoms asked for; others were left with fewer "
            f"than {fewest_rows(fed, family)} rows behind them" + ", outside some site" * fed.limited
        )
    if not search.settled:
        site.announce(f"EM was still improving when it stopped after {MOST_FINAL_STEPS} final steps")

    order = np.argsort(-step.totals[:, 0].round(6), kind="stable")
    if left_out := round(step.own[~step.summed, 0].sum()):
        site.warn(
            f"about {left_out:,} of its rows did not shape the atoms: they lie in regimes that are nearly "
            "all one other site's, which could work them out from the totals"
        )
    held = _hold_out(fed, step.last(order), History.of(X, settings.ordered, times)) if takes_part else None
    tails = await fed.sum_counts(SURPRISES, held.tails if held else no_tails(settings.ordered))
    atoms, counts = step.after.atoms.take(order), step.totals[order, 0]
    dictionary = Dictionary(step.after.family, atoms, counts, site.count, np.array(search.history), tails)
    if held is None:
        return dictionary, join_dictionary(fed, dictionary, X, settings.adapt, settings.compare, times)
    return dictionary, _profile(fed, held, tails, settings, times)


def join_dictionary(
    fed: Federation,
    dictionary: Dictionary,
    X: Floats,
    adapt: bool | None,
    compare: bool,
    times: Floats | None = None,
) -> Profile:
    """Fit a new site's weights and calibration to its rows X (n, d). The shared atoms stay as they are."""
    fed.site.enter("fitting weights")
    family, atoms = dictionary.family, dictionary.atoms
    mixture, reached = Mixture.from_counts(family, atoms, np.ones(len(atoms))), -np.inf
    for done in range(MOST_FINAL_STEPS):
        own, likelihood = mixture.expect(X)
        last, objective = LastStep(mixture, own, None), likelihood + mixture.log_weight_prior()
        if objective - reached <= WEIGHT_TOLERANCE * len(X):
            break
        mixture, reached = Mixture.from_counts(family, atoms, own[:, 0]), objective
        fed.site.progress(done, MOST_FINAL_STEPS)

    held = _hold_out(fed, last, History.of(X, dictionary.ordered, times))
    settings = DictionarySettings(len(atoms), adapt=adapt, compare=compare, ordered=dictionary.ordered)
    return _profile(fed, held, dictionary.tail_counts + held.tails, settings, times)


def update_profile(
    dictionary: Dictionary, profile: Profile, X: Floats, times: Floats | None = None, seed: int = 0
) -> Profile:
    """Move a site's weights, adapted atoms and calibration towards its new normal rows X (n, d)."""
    history = History.of(X, dictionary.ordered, times)
    rng = np.random.default_rng(seed)
    monitors = updated(profile.monitors, profile.rows, history, dictionary.tail_counts, rng)
    return _traced(replace(profile, monitors=monitors, rows=profile.rows + len(X), adapt=True), X, times)


def first_unsupported(
    family: type[Family], X: Floats, names: Sequence[str] | None = None
) -> tuple[int, str] | None:
    """The first row with a value to which the family gives no density, and what is wrong with it."""
    tile = max(2**16 // X.shape[1], 1)
    for start in range(0, len(X), tile):
        for row, column in np.argwhere(family.unsupported(X[start : start + tile]))[:1].tolist():
            return start + row, (
                f"{_column(names, column)} holds {X[start + row, column]:g}, but the {family.name} family "
                f"takes only {family.support}"
            )
    return None


def _column(names: Sequence[str] | None, index: int) -> str:
    return f"column {index}" if names is None else f"column {names[index]!r}"


async def _agree_on_family(
    fed: Federation,
    X: Floats,
    settings: DictionarySettings,
    names: Sequence[str] | None,
    variable: Ints | None,
) -> Family:
    kind, fewest = FAMILIES[settings.family], max(fed.min_rows, 1)
    if problem := first_unsupported(kind, X, names):
        raise InputError(f"row {problem[0]} (from 0): {problem[1]}")
    rows = int(await fed.sum_counts(ROWS, len(X)))
    if rows < fewest:
        raise FederationError(f"the sites hold {rows} rows in all, and an atom needs at least {fewest}")
    moments = await column_moments(fed, X)
    for column in np.flatnonzero(moments.count < fewest)[:1]:
        raise FederationError(
            f"{_column(names, column)} has fewer than {fewest} values at all sites; drop it"
        )
    variable = np.arange(X.shape[1]) if variable is None else variable
    columns = Columns(rows, bool((moments.count == rows).all()), moments.mean, moments.std, variable)
    if np.prod(kind.precision_shape(X.shape[1])) / 2 > MOST_STATISTICS:
        raise FederationError(
            f"{X.shape[1]} columns are too many for full covariances; use the diagonal family"
        )
    family = fed.site.once(lambda: kind(columns, settings.prior))
    if not (fed.limited and isinstance(family, FullGaussian)):
        return family
    fewest = fewest_rows(fed, family)
    exposed, carried = await fed.any(THIN_ATOMS, [rows - len(X) < fewest, len(X) >= fewest])
    if carried or not exposed:
        return family
    fed.site.announce(
        f"using --family diagonal: a full covariance of {X.shape[1]} columns would give rows away, unless "
        f"{fewest} of them lay outside every site"
    )
    return DiagonalGaussian(columns, settings.prior)


def _hold_out(fed: Federation, last: LastStep, history: History) -> HeldOut:
    fed.site.enter("calibrating alarms")
    if history.restarts is not None:
        last = replace(last, shared_rows=SHARED_ROWS_IN_ORDER)
        if len(history.X) < SHORT_HISTORY:
            fed.site.warn(
                f"{len(history.X)} rows are a short history, so false alarms may be well above the setting "
                "until `ppdm dictionary update` has seen more"
            )
    rng = np.random.default_rng([fed.seed, fed.site.index])
    return HeldOut.of(last, history, history.habits, rng, fed.site.progress)


def _profile(
    fed: Federation, held: HeldOut, fleet_tails: Ints, settings: DictionarySettings, times: Floats | None
) -> Profile:
    X, monitors, comparisons = held.history.X, held.monitors(fleet_tails), []
    if settings.compare:
        fed.site.enter("comparing with going alone")
        comparisons = compare_with_alone(fed, held, settings.atoms)
    return _traced(Profile(monitors, comparisons, len(X), bool(settings.adapt)), X, times)


def _traced(profile: Profile, X: Floats, times: Floats | None) -> Profile:
    """In time order, keep an outline of these rows' scores for the report."""
    return replace(profile, trace=Trace.of(profile.monitor, X, times)) if profile.monitor.ordered else profile
