"""Where suspect data has one plain reading, the sites take it together, before anything else is summed.

Each site proposes from its own rows, and masked sums count the sites for and against. All sites learn the
readings, which the schema then holds, so that new rows are read the same way.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ppdm_mpi.data.cells import listing, number_text, quote
from ppdm_mpi.data.matching import ColumnPlan, find_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.own_rows import OwnRows, Readings
from ppdm_mpi.data.suspects import FEWEST_ROWS, sample_of
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study.checks.missing_codes import (
    CODES,
    could_be_real,
    may_hold_codes,
    plain_codes,
    rounded,
    sorted_values,
)

VOTES = Release(
    "readings",
    "All sites learned which codes stand for a missing value in each column, and how many sites have value "
    "labels in it, or many zeros.",
)

#: A measurement keeps well away from zero if its logarithm deviates by less than this.
_TIGHT = 0.3


async def agree_on_readings(
    fed: Federation, own: OwnRows, plan: ColumnPlan, options: ColumnOptions, labelled: bool
) -> Readings:
    """Without a label, codes and zeros are left to the dictionary, which has its own way with them."""
    found, label = Readings(), [plan.label] if labelled and plan.label else []
    tested = filter(None, (find_column(plan.layout, each.column) for each in options.conditions))
    names = [name for name in dict.fromkeys([*plan.features, *label, *tested]) if name not in plan.accepted]
    await _match_value_labels(fed, own, names, found)
    if labelled:
        names = [name for name in names if plan.kinds.get(name) != "category"]
        classes = None if options.numeric_label else plan.label
        names = [name for name in names if name != classes or not options.declared.classes]
        await _find_missing_codes(fed, own, names, classes, found)
        await _find_missing_zeros(fed, own, [name for name in names if name != plan.label], found)
    return found


def _take_as_missing(found: Readings, name: str, codes: Sequence[float], why: str) -> None:
    spelled = list(map(number_text, codes))
    found.missing[name] = (*found.missing.get(name, ()), *spelled)
    found.lines.append(
        f"in column {quote(name)}, {' or '.join(spelled)} counts as missing, since {why}. If that is wrong, "
        f"use --accept {quote(name)}"
    )


async def _match_value_labels(fed: Federation, own: OwnRows, names: Sequence[str], found: Readings) -> None:
    """A site with bare codes can join those with value labels only if these all number their values alike."""
    table, places = own.table, [own.places.get(name) for name in names]
    labels = [{} if j is None else table.value_labels.get(j, {}) for j in places]
    if not await fed.any(VOTES, any(labels)):
        return
    bare = [j is not None and j not in table.words and bool(table.summary.present[j]) for j in places]
    digests = np.array([_digest(sorted(given.items())) if given else 0 for given in labels])
    votes = np.array([digests > 0, digests, digests**2, bare], np.int64)
    sites, first, second, unlabelled = (await fed.sum_counts(VOTES, votes)).astype(object)
    for at in np.flatnonzero(sites).tolist():
        name, alike = names[at], sites[at] * second[at] == first[at] ** 2
        if unlabelled[at] and not alike:
            raise FederationError(
                f"in column {quote(name)}, the sites' value labels number the values differently, and "
                f"{unlabelled[at]} of the sites have numbers alone. Label them there too, or use --accept "
                f"{quote(name)} to match by the numbers"
            )
        if unlabelled[at]:
            found.by_code.append(name)
        elif alike and sites[at] == fed.site.count:
            found.aliases[name] = {number_text(code): text for code, text in labels[at].items()}
    if found.by_code:
        found.lines.append(
            f"matched by their codes, since some sites lack value labels: {listing(found.by_code)}"
        )


def _digest(value: object) -> int:
    return 1 + int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=2).digest(), "little")


async def _find_missing_codes(
    fed: Federation, own: OwnRows, names: Sequence[str], classes: str | None, found: Readings
) -> None:
    """Codes that stand apart at some site, unless real values come near them at any.

    `classes` is the label if it holds classes.
    """
    doubtful = may_hold_codes(own.table.numbers)
    proposed = {
        at: [
            code
            for code in plain_codes(_column(own, name))
            if name != classes or _is_no_class(code, own, name)
        ]
        for at, name in enumerate(names)
        if name in own.places and doubtful[own.places[name]]
    }
    coded = np.flatnonzero(
        await fed.any(VOTES, [bool(proposed.get(at)) for at in range(len(names))])
    ).tolist()
    if not coded:
        return
    marks = await fed.any(VOTES, [np.isin(CODES, proposed.get(at, [])) for at in coded])
    objections = np.zeros_like(marks)
    for row, at in enumerate(coded):
        values = _column(own, names[at])
        rest = values[~np.isin(rounded(values), CODES[marks[row]])]
        objections[row, marks[row]] = [could_be_real(code, rest) for code in CODES[marks[row]]]
    for at, taken in zip(coded, marks & ~await fed.any(VOTES, objections), strict=True):
        if taken.any():
            _take_as_missing(
                found, names[at], CODES[taken].tolist(), "such a code stands apart from the values"
            )


def _is_no_class(code: float, own: OwnRows, label: str) -> bool:
    """A small number may well be a class, except for 9 beside no and yes."""
    return not -9 < code < 97 or (code == 9 and set(_column(own, label)) <= {0, 1, 2, 9})


def _column(own: OwnRows, name: str) -> Floats:
    return sorted_values(own.table.numbers[:, own.places[name]] if name in own.places else np.empty(0))


async def _find_missing_zeros(fed: Federation, own: OwnRows, names: Sequence[str], found: Readings) -> None:
    """Measurements that some sites did not take, and wrote 0 for.

    Two of three signs must hold: a site has only zeros, most sites have none, and all other values keep well
    away from zero. A site that is full of zeros where they are ordinary is just a site with many zeros.
    """
    X = sample_of(own.table.numbers)[:, [own.places.get(name, 0) for name in names]]
    present, zeros = (~np.isnan(X)).sum(axis=0), (X == 0).sum(axis=0)
    many = zeros >= np.maximum(present / 5, FEWEST_ROWS)
    if not len(doubtful := np.flatnonzero(await fed.any(VOTES, many))):
        return
    votes = np.zeros((6, len(doubtful)), np.int64)
    for at, j in enumerate(doubtful):
        values = X[:, j][np.abs(X[:, j]) > 0]
        varied, some = len(np.unique(values)) >= FEWEST_ROWS, zeros[j] > present[j] / 100
        loose = len(values) >= FEWEST_ROWS and (values.min() < 0 or np.log(values).std() > _TIGHT)
        common = len(values) > 0 and zeros[j] > present[j] / 3
        votes[:, at] = some and not len(values), some, varied and not some, loose, varied, common
    only, some, never, loose, varied, common = await fed.sum_counts(VOTES, votes)
    plain = (never >= some) & ((some == only) | (loose == 0))
    plain |= (only > 0) & (only <= varied) & (loose == 0) & (common == 0)
    ordinary = ~plain & (varied > 0) & (zeros > 0.8 * present)[doubtful]
    for j in doubtful[plain & ~await fed.any(VOTES, many[doubtful] & ordinary.any())]:
        _take_as_missing(found, names[j], [0.0], "some sites write it where others have a measurement")
