"""A dictionary folder: the shared `dictionary.h5`, and a private `site-NNN.h5` for each site.

A private file repeats the shared contents, so that a site with a disk of its own needs nothing else to score
rows. Both carry the fingerprint of the fit, so files of different fits are never mixed.

Format 2 adds time order, a narrowed prior, and each site's habits. A file of format 1 has none of them, and
scores as it always did. Format 3 adds a second column of times, and the sites' names.
"""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import InputError
from ppdm_mpi.monitoring.alarms.calibration import LEVELS, Calibration, Levels
from ppdm_mpi.monitoring.alarms.events import Cause, Event, Moment
from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.alarms.monitor import Monitor
from ppdm_mpi.monitoring.alarms.series import SHARES
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.atoms import FAMILIES, Atoms, Columns, Family, Mixture, Prior
from ppdm_mpi.monitoring.protocol.results import Comparison, Dictionary, Profile
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.hdf5 import FileContents, read_file, write_file

VERSION = 3
SHARED_KIND, PRIVATE_KIND = "dictionary", "dictionary-site"
_MONITORS = ("site/with_shared_atoms", "site/with_adapted_atoms")
_MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class StoredDictionary:
    """The shared file. It holds nothing of any one site."""

    dictionary: Dictionary
    schema: Schema
    seconds: dict[str, float] = field(default_factory=dict)  # by phase, at site 0's rank
    disclosure: list[str] = field(default_factory=list)
    times: tuple[str, ...] = ()  # the column of times, or those of a date and a clock
    names: tuple[str, ...] = ()  # of the sites that took part, if they had any

    @property
    def time(self) -> str | tuple[str, ...] | None:
        """As `--time` gives them."""
        return self.times[0] if len(self.times) == 1 else self.times or None

    @property
    def fingerprint(self) -> str:
        """A digest of summed values only, since the atoms' last bits depend on a site's processor."""
        digest, shared = hashlib.sha256(json.dumps(self.schema.features).encode()), self.dictionary
        for array in (shared.family.columns.mean, shared.counts, shared.history, shared.tail_counts):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()


class PooledMixture(NamedTuple):
    """The federation's rows as one mixture, in the data's own units."""

    features: tuple[str, ...]
    weights: Floats  # (K,): each atom's share of all rows
    means: Floats  # (K, d)
    covariances: Floats  # (K, d, d)


def shared_path(folder: PathLike) -> Path:
    return Path(folder) / "dictionary.h5"


def private_path(folder: PathLike, site: int) -> Path:
    return Path(folder) / f"site-{site:03d}.h5"


def existing_folder(folder: PathLike) -> Path:
    if not Path(folder).is_dir():
        raise InputError("this is not a folder; give the one that `ppdm dictionary fit -o` made", file=folder)
    return Path(folder)


def write_shared(path: PathLike, stored: StoredDictionary) -> None:
    write_file(path, SHARED_KIND, VERSION, *_shared_contents(stored))


def write_private(path: PathLike, stored: StoredDictionary, site: int, profile: Profile) -> None:
    meta, arrays = _shared_contents(stored)
    comparisons = list(map(asdict, profile.comparisons))
    meta["site"] = {"index": site, "rows": profile.rows, "adapt": profile.adapt, "comparisons": comparisons}
    meta["site"] |= {"longest_interval": profile.monitor.longest_interval, "name": profile.name}
    if habits := profile.monitor.habits:
        arrays.update((f"site/habits/{name}", np.atleast_1d(value)) for name, value in vars(habits).items())
    if trace := profile.trace:
        meta["site"]["trace"], arrays["site/trace"] = _trace_to_json(trace), trace.scores
    arrays["site/weights"] = profile.monitor.mixture.weights
    adapted = profile.monitors[1].mixture.atoms
    arrays["site/means"], arrays["site/precisions"] = adapted.means, adapted.precisions
    for group, monitor in zip(_MONITORS, profile.monitors, strict=True):
        levels = monitor.calibration.levels
        arrays[f"{group}/levels"] = np.stack([levels.surprises, levels.levels])
        arrays[f"{group}/rarity"] = monitor.calibration.rarity
    write_file(path, PRIVATE_KIND, VERSION, meta, arrays, private=True)


def load_dictionary(folder: PathLike) -> StoredDictionary:
    """The shared file, given its folder or its own path."""
    path = Path(folder) if Path(folder).is_file() else shared_path(folder)
    return _read_shared(read_file(path, SHARED_KIND, VERSION))


def load_mixture(folder: PathLike) -> PooledMixture:
    stored = load_dictionary(folder)
    shared = stored.dictionary
    return PooledMixture(
        stored.schema.features, shared.counts / shared.counts.sum(), shared.means, shared.covariances
    )


def readable_sites(folder: PathLike) -> list[int]:
    """The sites whose private files this user may read."""
    paths = (path for path in Path(folder).glob("site-*.h5") if os.access(path, os.R_OK))
    numbers = (path.stem.removeprefix("site-") for path in paths)
    return sorted({int(number) for number in numbers if number.isdecimal()})


def find_site(folder: PathLike, site: int | str) -> int | None:
    """A site's number. Text is a name if some site has it, and else a number."""
    if not isinstance(site, str):
        return site
    with suppress(InputError):
        if site in (names := load_dictionary(folder).names):
            return names.index(site)
        if site.isdecimal():  # a site that joins gets no number for a name
            return int(site)
    for number in readable_sites(folder):
        with suppress(InputError):
            if load_profile(folder, number)[1].name == site:
                return number
    return int(site) if site.isdecimal() else None


def site_number(folder: PathLike, site: int | str) -> int:
    if (number := find_site(existing_folder(folder), site)) is None:
        names = load_dictionary(folder).names if shared_path(folder).exists() else ()
        known = f"the fit's sites are {listing(names)}" if names else "give its number, or fit with --names"
        raise InputError(f"no site here is called {quote(str(site))}; {known}", file=folder)
    return number


def load_profile(folder: PathLike, site: int | str) -> tuple[StoredDictionary, Profile]:
    """One site's private file, which must belong to the folder's shared file if there is one."""
    site = site_number(folder, site)
    path = private_path(folder, site)
    if not path.exists():
        raise InputError(
            f"there is no private file for site {site}. Only its own rank writes it; a site that took no "
            "part gets one from `ppdm dictionary join`",
            file=path,
        )
    file = read_file(path, PRIVATE_KIND, VERSION)
    stored = _read_shared(file)
    try:
        index, profile = file.meta["site"]["index"], _read_private(file, stored.dictionary)
    except InputError:
        raise
    except _MALFORMED as error:
        raise file.damaged(f"its private part makes no sense ({error})") from None
    if index != site:
        raise InputError(f"this file belongs to site {index}, not to site {site}", file=path)
    if shared_path(folder).exists() and load_dictionary(folder).fingerprint != stored.fingerprint:
        raise InputError(
            f"this file and {shared_path(folder)} come from different fits. Fit again, or renew this site's "
            "file with `ppdm dictionary join`",
            file=path,
        )
    return stored, profile


def _shared_contents(stored: StoredDictionary) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    shared = stored.dictionary
    columns = shared.family.columns
    meta = {
        "family": shared.family.name,
        "prior": asdict(shared.family.prior),
        "sites": shared.sites,
        "rows": columns.rows,
        "complete": columns.complete,
        "strict_constants": columns.strict_constants,
        "time": stored.time,
        "names": stored.names,
        "schema": stored.schema.to_json(),
        "seconds": stored.seconds,
        "disclosure": stored.disclosure,
    }
    arrays = {
        "columns/mean": columns.mean,
        "columns/std": columns.std,
        "atoms/means": shared.atoms.means,
        "atoms/precisions": shared.atoms.precisions,
        "atoms/counts": shared.counts,
        "history": shared.history,
        "tail_counts": shared.tail_counts,
    }
    if columns.spread is not None:
        arrays["columns/spread"] = columns.spread
    return meta, arrays


def _read_shared(file: FileContents) -> StoredDictionary:
    meta = file.meta
    try:
        schema = Schema.from_json(meta["schema"])
        mean, std = (file.array(f"columns/{name}", [len(schema.features)]) for name in ("mean", "std"))
        counts, tail = file.array("atoms/counts", [None]), _by_signal(file, "tail_counts", 2)
        if not (meta["rows"] > 0 and counts.min() > 0 and (np.diff(tail, append=0) <= 0).all()):
            raise ValueError("its counts are impossible")
        spread = file.array("columns/spread", mean.shape) if "columns/spread" in file.arrays else None
        strict, time = bool(meta.get("strict_constants")), meta.get("time") or ()
        times = (time,) if isinstance(time, str) else tuple(time)
        if not set(times) <= set(schema.layout.names) or (spread is not None and spread.min() <= 0):
            raise ValueError("its columns do not fit together")
        columns = Columns(
            int(meta["rows"]), bool(meta["complete"]), mean, std, schema.variables, spread, strict
        )
        family = FAMILIES[meta["family"]](columns, Prior(**{k: float(v) for k, v in meta["prior"].items()}))
        atoms, history = _read_atoms(file, "atoms", family, len(counts)), file.array("history", [None, 2])
        if not len(history):
            raise ValueError("it has no history")
        dictionary = Dictionary(family, atoms, counts, int(meta["sites"]), history, tail.astype(np.int64))
        seconds = {str(phase): float(spent) for phase, spent in meta["seconds"].items()}
        disclosure, names = list(map(str, meta["disclosure"])), tuple(map(str, meta.get("names", ())))
        return StoredDictionary(dictionary, schema, seconds, disclosure, times, names)
    except InputError as error:
        raise InputError(error.cause, file=file.path) from None
    except _MALFORMED as error:
        raise file.damaged(f"its contents make no sense ({error})") from None


def _by_signal(file: FileContents, name: str, *shape: int) -> NDArray[Any]:
    """An array (*shape, signals, levels). Format 1 has one signal, and no axis for it."""
    if file.version == 1:
        return file.array(name, [*shape, len(LEVELS)])[..., None, :]
    found = file.array(name, [*shape, None, len(LEVELS)])
    if found.shape[-2] not in (1, len(SHARES)):
        raise ValueError(f"{name} has {found.shape[-2]} signals")
    return found


def _read_atoms(file: FileContents, group: str, family: Family, count: int) -> Atoms:
    means = file.array(f"{group}/means", [count, family.dimension])
    atoms = Atoms(
        means, file.array(f"{group}/precisions", [count, *family.precision_shape(family.dimension)])
    )
    with np.errstate(all="ignore"):
        if not np.isfinite(family.natural(atoms)).all():
            raise ValueError("an atom is not a density")
    return atoms


def _read_private(file: FileContents, shared: Dictionary) -> Profile:
    own, count = file.meta["site"], len(shared.atoms)
    weights = file.array("site/weights", [count])
    if weights.min() <= 0 or abs(weights.sum() - 1) > 1e-9:
        raise ValueError("its weights are impossible")
    monitors, adapted = [], _read_atoms(file, "site", shared.family, count)
    habits, interval = _read_habits(file, shared.family.dimension), float(own.get("longest_interval", 0))
    for group, atoms in zip(_MONITORS, (shared.atoms, adapted), strict=True):
        levels = Levels(*file.array(f"{group}/levels", [2, None]))
        if np.diff(levels.surprises).min() <= 0:
            raise ValueError("its levels are out of order")
        calibration = Calibration(levels, _by_signal(file, f"{group}/rarity"))
        mixture = Mixture(shared.family, atoms, weights)
        monitors.append(Monitor(mixture, calibration, habits, interval, int(own["rows"])))
        if monitors[-1].ordered != shared.ordered or (shared.ordered and habits is None):
            raise ValueError("it disagrees with its shared part about time order")
    comparisons = [
        Comparison(float(c["together"]), float(c["alone"]), float(c["error"]), int(c["won"]), int(c["lost"]))
        for c in own["comparisons"]
    ]
    if len(comparisons) not in (0, len(monitors)):
        raise ValueError("a comparison is absent")
    trace = _read_trace(file, shared.family.columns) if "trace" in own else None
    return Profile(monitors, comparisons, int(own["rows"]), bool(own["adapt"]), trace, own.get("name"))


def _read_habits(file: FileContents, dimension: int) -> Habits | None:
    if "site/habits/mean" not in file.arrays:
        return None
    by_column = [each.name for each in fields(Habits) if each.name != "longest_frozen"]
    found = {name: file.array(f"site/habits/{name}", [dimension]) for name in by_column}
    if any(values.min() < 0 for name, values in found.items() if name != "mean"):
        raise ValueError("its habits are impossible")
    return Habits(**found, longest_frozen=float(file.array("site/habits/longest_frozen", [1])[0]))


def _trace_to_json(trace: Trace) -> dict[str, Any]:
    def plain(event: Event) -> dict[str, Any]:
        causes = [[*cause[:2], cause.value.tolist(), cause.expected.tolist()] for cause in event.causes]
        return {**vars(event), "causes": causes}

    return {**vars(trace), "scores": None, "times": None, "events": list(map(plain, trace.events))}


def _read_trace(file: FileContents, columns: Columns) -> Trace:
    def cause(variable: int, state: str, *values: list[float]) -> Cause:
        size = np.bincount(columns.variable).tolist()[variable]
        return Cause(variable, str(state), *np.array(values, np.float64).reshape(2, size))

    def event(saved: dict[str, Any]) -> Event:
        start, end, peak = (Moment(int(saved[name][0]), None) for name in ("start", "end", "peak"))
        causes = [cause(*each) for each in saved["causes"]]
        figures = (float(saved["peak_score"]), int(saved["alarms"]), causes, bool(saved.get("standing")))
        return Event(int(saved["number"]), start, end, peak, *figures)

    saved = file.meta["site"]["trace"]
    rows, alarms, width, count = (int(saved[name]) for name in ("rows", "alarms", "width", "event_count"))
    events, scores = list(map(event, saved["events"])), file.array("site/trace", [None])
    return Trace(float(saved["false_alarms"]), rows, alarms, width, scores, [], events, count)
