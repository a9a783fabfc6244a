"""The simulated federations: public tables dealt to sites, with rows held back that took no part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.data import PUBLIC
from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.numerics.arrays import Floats

HOSPITALS = PUBLIC / "heart" / "flamby"
PHONEME = PUBLIC / "tables" / "phoneme-train.csv.gz"
TABLES = ["hospitals"] * HOSPITALS.is_dir() + ["wine", "iris", "glass", "vehicle"]


@dataclass(frozen=True)
class Study:
    """Site 0 is the one that is watched. The last column of all rows is the label."""

    sites: Sequence[Floats]
    #: For each site, rows like its own that took no part.
    held_back: Sequence[Floats]
    seed: int
    numeric: bool = False

    @property
    def members(self) -> Floats:
        return np.vstack(self.sites[1:])

    @property
    def outsiders(self) -> Floats:
        return np.unique(np.vstack(self.held_back[1:]), axis=0)

    @property
    def candidates(self) -> Floats:
        """The members, followed by the outsiders."""
        return np.vstack([self.members, self.outsiders])

    def changed(self, change: Callable[[Floats], Floats]) -> Study:
        sites, held_back = ([change(rows.copy()) for rows in part] for part in (self.sites, self.held_back))
        return replace(self, sites=sites, held_back=held_back)


def dealt(table: str, sites: int, seed: int) -> Study:
    """Seven tenths of the distinct rows take part. Up to four hospitals keep their own patients."""
    rng = np.random.default_rng(seed)
    if table == "hospitals" and sites <= 4:
        names = ("cleveland", "hungarian", "switzerland", "va")[:sites]
        parts = [_split(_read(*sorted(HOSPITALS.glob(f"*-{name}.csv"))), rng) for name in names]
        return Study([rows for rows, _ in parts], [rows for _, rows in parts], seed)
    if table == "hospitals":
        paths = sorted(HOSPITALS.glob("t*-*.csv"))
    else:
        paths = [PHONEME if table == "phoneme" else bundled_path(table)]
    rows, held_back = _split(_read(*paths), rng)
    return Study([rows[site::sites] for site in range(sites)], [held_back] * sites, seed)


def with_small_site(study: Study, rows: int = 10) -> Study:
    return replace(study, sites=[*study.sites[:-1], study.sites[-1][:rows]])


def with_rare_class(study: Study, rows: int = 2) -> Study:
    study = study.changed(np.copy)
    study.sites[-1][:rows, -1] = study.candidates[:, -1].max() + 1
    return study


def with_large_site(study: Study, rows: int) -> Study:
    """Site 1 has so many rows, and the watched site only ten."""
    everyone = np.vstack(study.sites)
    return replace(study, sites=[everyone[-10:], everyone[:rows]], held_back=study.held_back[:2])


def for_regression(study: Study) -> Study:
    """The first column is the label, and the classes are left out."""
    return replace(study.changed(lambda rows: np.roll(rows[:, :-1], -1, axis=1)), numeric=True)


def with_rare_number(study: Study, rows: int = 2) -> Study:
    """Outside the watched site, the label is 0 but for so many rows."""
    study = for_regression(study)
    for site in [*study.sites[1:-1], study.sites[-1][rows:], *study.held_back]:
        site[:, -1] = 0
    return study


def with_column(study: Study, rows: slice, value: float = 1.0) -> Study:
    """With a further last feature, which is 0 but for these rows of the last site."""
    study = study.changed(lambda some: np.insert(some, -1, 0.0, axis=1))
    study.sites[-1][rows, -2] = value
    return study


def _read(*paths: Path) -> Floats:
    cells = np.vstack([np.loadtxt(path, str, delimiter=",", skiprows=1) for path in paths])
    codes = np.unique(cells[:, -1], return_inverse=True)[1]
    return np.unique(np.column_stack([cells[:, :-1].astype(float), codes]), axis=0)


def _split(rows: Floats, rng: np.random.Generator) -> list[Floats]:
    return np.split(rng.permutation(rows), [len(rows) * 7 // 10])
