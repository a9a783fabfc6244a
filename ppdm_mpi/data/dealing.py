"""Dealing a table's rows to sites and to a test set, by its label and its groups."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.data import missing
from ppdm_mpi.data.cells import is_number
from ppdm_mpi.data.codes import value_key
from ppdm_mpi.data.groups import group_hashes
from ppdm_mpi.data.limits import MAX_CLASSES, MAX_MAGNITUDE
from ppdm_mpi.data.matching import plan_columns
from ppdm_mpi.data.numeric import Warn, check_numbers, read_number_words
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import ignore
from ppdm_mpi.data.splitting import grouped_split, partition, stratified_split
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.value_labels import as_declared
from ppdm_mpi.numerics.arrays import Ints

#: A numeric label is cut into this many equally large strata.
_STRATA = 10


def deal(
    table: Table,
    options: ColumnOptions,
    sites: int,
    scheme: str,
    seed: int,
    *,
    test_fraction: float = 0.0,
    alpha: float = 0.5,
    warn: Warn = ignore,
) -> tuple[list[Ints], Ints]:
    """Each site's rows of one table, and the rows held out for testing. A group's rows stay together."""
    plan = plan_columns({table.header: [0]}, options, options.declared, labelled=True)
    if plan.problems and (plan.features or plan.label is None):  # a lone column can still be split
        raise table.error(plan.problems[0])
    place = {name: j for j, name in enumerate(table.header.names)}
    table = as_declared(table, plan.layout, place, plan.label, options)
    table, _ = missing.apply_column_codes(table, options, plan.layout, place)
    strata = None
    if scheme in ("dirichlet", "clusters") or test_fraction:
        j = place[str(plan.label)]
        strata = _quantiles(table, j) if options.numeric_label else _classes(table, j, options)

    # A unit is a row, or a group for which its first row stands.
    first_rows = unit_of_row = np.arange(len(table))
    if plan.group is not None:
        hashes = group_hashes(table, place[plan.group], warn)
        _, first_rows, unit_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    y = None if strata is None else strata[first_rows]

    rng = np.random.default_rng(seed)
    train, test = np.arange(len(first_rows)), np.arange(0)
    if test_fraction:
        known = np.zeros(len(train)) if y is None else y
        if plan.group is None:
            train, test = stratified_split(known, test_fraction, rng)
        else:
            train, test = grouped_split(known, np.bincount(unit_of_row), test_fraction, rng)
    if plan.group is not None and len(train) < sites:
        raise table.error(f"{len(train):,} groups cannot be split over {sites} sites; lower --sites")
    X = np.empty((len(train), 0))
    if scheme == "clusters":
        unlabelled = (y is None and options.label is None) or not plan.features
        names = [*plan.features, str(plan.label)] if unlabelled else plan.features
        X = table.numbers[np.ix_(first_rows[train], np.array([place[name] for name in names]))]
        X[~(np.abs(X) <= MAX_MAGNITUDE)] = np.nan
    parts = [train[p] for p in partition(X, None if y is None else y[train], sites, scheme, rng, alpha=alpha)]
    if plan.group is not None:
        *parts, test = _rows_of([*parts, test], unit_of_row)
    return parts, test


def _rows_of(parts: list[Ints], unit_of_row: Ints) -> list[Ints]:
    """The rows of each part, in order. Every unit is in one part."""
    owner = np.empty(sum(map(len, parts)), dtype=np.int64)
    for index, units in enumerate(parts):
        owner[units] = index
    owner = owner[unit_of_row]
    return np.split(np.argsort(owner, kind="stable"), np.bincount(owner, minlength=len(parts)).cumsum()[:-1])


def _classes(table: Table, j: int, options: ColumnOptions) -> Ints | None:
    """Codes for column j, unless it has too many values to be a label."""
    codes, levels = table.categories(j, options.declared.classes)
    if len(levels) > min(MAX_CLASSES, max(20, len(table) / 2)):
        return None
    # Codes follow the sorted values, so that the way a file was saved cannot change its split.
    keys = [value_key(level) if is_number(level) else level for level in levels]
    return np.append(np.unique(np.array(keys, dtype=object), return_inverse=True)[1], -1)[codes]


def _quantiles(table: Table, j: int) -> Ints:
    """Which tenth of column j's numbers each row lies in, or -1 for a gap."""
    check_numbers(table, j)
    values = table.numbers[:, j].copy()
    read_number_words(table, j, values, ignore)
    present = ~np.isnan(values)
    below = np.searchsorted(np.sort(values[present]), values)
    return np.where(present, below * _STRATA // max(int(present.sum()), 1), -1)
