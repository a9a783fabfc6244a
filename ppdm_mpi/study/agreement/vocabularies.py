"""Agreeing on the classes, and on the categories of text columns.

A union is not a sum, so the values themselves must travel. Before any does, the sites hash their values into
B = 2048 buckets, and vote on which buckets have enough rows: see `limits`. A value in any other bucket never
leaves its site. Then they sum the rows of the common buckets,

    h[b] = Σ_sites #{rows whose value hashes to b},

from which -B·log(share of empty b) estimates the number of common values. A column with too many is refused
unseen. A rare value does travel if it shares its bucket with common ones, and a second vote then removes it.
All sites learn h, and how many rows and values of each column are rare.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data import screening, spelling
from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.codes import has_fractions, value_key
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_CLASSES
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.privacy import limits

_BUCKETS = 2048

HASH_COUNTS = Release(
    "counts of labels and categories by hash",
    "All sites learned the federation's counts of common labels and categories by hash, and how many rows "
    "have a rare one.",
)
_NAMED = (
    "Each site's common labels and categories went to site 0, and to any site between. All sites "
    "learned their union."
)
OWN_VALUES = Release("labels and categories", _NAMED, "public", SITE_ZERO)
ALL_VALUES = Release("agreed labels and categories", _NAMED, "public")
VALUE_COUNTS = Release(
    "class and category counts", "All sites learned the federation's rows of each class and common category."
)
RELEASES = (HASH_COUNTS, OWN_VALUES, ALL_VALUES, VALUE_COUNTS)


class Candidate(NamedTuple):
    """The label, or a column of categories. Only `cells` differs between sites."""

    name: str
    cells: TextCells
    is_label: bool
    #: The user has said that it holds categories.
    vouched: bool
    #: Its values, if the schema file lists them.
    fixed: Vocabulary | None
    #: Values that differ between the sites are taken as different ones.
    accepted: bool = True


class Values(NamedTuple):
    """A column's classes or common categories, and the federation's rows of each."""

    vocabulary: Vocabulary
    #: The commonest category's include the rows with a rare one.
    counts: dict[str, int]
    #: This site's values that are too rare to be summed, and its rows that hold them.
    rare: list[str]
    rare_rows: NDArray[np.bool_]


async def agree_on_values(
    fed: Federation,
    candidates: Sequence[Candidate],
    one_source: bool,
    strict: bool,
    report: Callable[[InputError], None],
    fewest: int | None = None,
) -> dict[str, Values]:
    """The values of each usable column. Unless `strict`, identifiers are set aside and not reported.

    A value is common if it has `fewest` rows outside every site, by default the fewest of any group.
    """
    if not candidates:
        return {}
    fewest = fewest or limits.fewest_rows(fed)
    vocabularies = {c.name: c.fixed for c in candidates if c.fixed is not None}
    if unlisted := [c for c in candidates if c.fixed is None]:
        offers = await fed.gather(OWN_VALUES, await _offer(fed, unlisted, strict, report, fewest))
        union = None if offers is None else _union(offers, unlisted, one_source)
        union = await fed.broadcast(ALL_VALUES, union)
        for problem in union["problems"]:
            report(FederationError(problem))
        for warning in union["warnings"]:
            fed.site.announce(warning)
        vocabularies |= {name: Vocabulary.from_json(value) for name, value in union["values"].items()}

    usable = [(c, vocabularies[c.name]) for c in candidates if c.name in vocabularies]
    result = await _common_values(fed, usable, fewest) if usable else {}
    if idle := [c.name for c, _ in usable if not c.is_label and len(result[c.name].counts) < 2]:
        fed.site.announce(
            f"left out, without two categories of at least {fewest} rows each: "
            f"column{'s' * (len(idle) > 1)} {listing(idle)}"
        )
    return result


async def _common_values(
    fed: Federation, usable: Sequence[tuple[Candidate, Vocabulary]], fewest: int
) -> dict[str, Values]:
    codes = [vocabulary.encode(c.cells) for c, vocabulary in usable]
    own = [
        _count(found, len(vocabulary.levels)) for found, (_, vocabulary) in zip(codes, usable, strict=True)
    ]
    ends = np.cumsum([len(counts) for counts in own])
    common = (await limits.vote_on_groups(fed, np.concatenate(own), fewest)).own
    rare_rows = [
        (found != ABSENT) & ~np.r_[is_common, False, False][found]
        for found, is_common in zip(codes, np.split(common, ends[:-1]), strict=True)
    ]
    totals = await fed.sum_counts(
        VALUE_COUNTS, np.r_[np.concatenate(own) * common, [rows.sum() for rows in rare_rows]]
    )
    *of_levels, joined = (part.tolist() for part in np.split(totals, ends))
    result = {}
    for (c, vocabulary), found, rows, more in zip(usable, of_levels, rare_rows, joined, strict=True):
        counts = {level: n for level, n in zip(vocabulary.levels, found, strict=True) if n}
        if counts and not c.is_label:
            counts[max(counts, key=counts.__getitem__)] += more
        result[c.name] = Values(vocabulary.restricted(counts), counts, list(c.cells.only(rows).levels), rows)
    return result


def _count(codes: Ints, levels: int) -> Ints:
    return np.bincount(codes[codes >= 0], minlength=levels)


def _bucket(word: str) -> int:
    digest = hashlib.blake2b(value_key(word).encode(errors="replace"), digest_size=4).digest()
    return int.from_bytes(digest, "little") % _BUCKETS


async def _offer(
    fed: Federation,
    candidates: Sequence[Candidate],
    strict: bool,
    report: Callable[[InputError], None],
    fewest: int,
) -> dict[str, list[str]]:
    """The values that this site may name, for each column that passes."""
    buckets = [np.array(list(map(_bucket, c.cells.levels)), np.int64) for c in candidates]
    rows = [_count(c.cells.codes.astype(np.int64), len(c.cells.levels)) for c in candidates]
    own = np.array([np.bincount(b, n, _BUCKETS) for b, n in zip(buckets, rows, strict=True)], np.int64)
    common = (await limits.vote_on_groups(fed, own, fewest)).own
    named = [common[place, b] & (rows[place] > 0) for place, b in enumerate(buckets)]
    further = [
        [n[~is_named].sum(), np.count_nonzero(n[~is_named]), c.is_label and has_fractions(c.cells.levels)]
        for c, n, is_named in zip(candidates, rows, named, strict=True)
    ]
    total = await fed.sum_counts(HASH_COUNTS, np.hstack([own * common, np.array(further)]))

    offer = {}
    for c, is_named, counts in zip(candidates, named, total, strict=True):
        rare_rows, rare_values, fractions = counts[_BUCKETS:].tolist()
        # Several sites may have counted the same rare value. Identifiers are rare in nearly all rows.
        if rare_rows < 3 * counts[:_BUCKETS].sum():
            rare_values //= fed.site.count
        if problem := _objection(c, counts[:_BUCKETS], rare_rows, rare_values, bool(fractions)):
            if strict or c.vouched:
                report(FederationError(problem))
            else:
                fed.site.announce(f"set aside as identifiers or free text: column {quote(c.name)}")
            continue
        offer[c.name] = sorted(compress(c.cells.levels, is_named))
    return offer


def _objection(c: Candidate, counts: Ints, rare_rows: int, rare_values: int, fractions: bool) -> str | None:
    """Why the values of a column with these counts by hash must not be sent, if they must not."""
    rows, empty = int(counts.sum()) + rare_rows, _BUCKETS - int(np.count_nonzero(counts))
    distinct = min(rows, rare_values + round(-_BUCKETS * math.log(max(empty, 0.5) / _BUCKETS)))
    about = f"about {distinct:,}" if empty else "very many"
    scattered = screening.are_scattered(distinct, rows)
    if c.is_label and (scattered or (fractions and distinct > min(20, max(rows / 2, 3)))):
        return screening.not_classes(quote(c.name), about, rows)
    if scattered and not c.vouched:
        return screening.identifiers(quote(c.name), about, rows)
    limit = MAX_CLASSES if c.is_label else MAX_CATEGORIES
    if distinct > 1.1 * limit:  # the estimate is good to a few per cent; the union is counted exactly
        return _too_many(c, about, limit)
    return None


def _too_many(c: Candidate, count: str, limit: int) -> str:
    what = "classes" if c.is_label else "categories"
    return f"column {quote(c.name)} has {count} {what} in all, more than the limit of {limit:,}"


def _union(offers: Sequence[dict[str, list[str]]], candidates: Sequence[Candidate], one_source: bool) -> Any:
    """Site 0's answer to all sites' offers."""
    values, problems, warnings = {}, [], []
    for c in candidates:
        if c.name not in offers[0]:
            continue
        held = [dict.fromkeys(offer[c.name]) for offer in offers]
        what = "the labels" if c.is_label else f"in column {quote(c.name)},"
        vocabulary, notes = spelling.unite(held, what, one_source)
        if len(vocabulary.levels) > (limit := MAX_CLASSES if c.is_label else MAX_CATEGORIES):
            problems.append(_too_many(c, f"{len(vocabulary.levels):,}", limit))
            continue
        warnings += notes[:10]
        if c.is_label and has_fractions(vocabulary.levels):
            warnings.append(
                f"the label {quote(c.name)} holds fractions, each of which is taken as a class; if it is a "
                "measurement, use --task regress, or choose another column with --label"
            )
        values[c.name] = vocabulary.to_json()
        sets = {} if one_source else spelling.holdings(held, vocabulary)
        if len(sets) < 2:
            continue
        clash = spelling.clash(sets)
        if clash and c.is_label and not c.accepted:
            problems.append(
                f"the sites seem to spell their labels differently: {clash}. Give a --schema file whose "
                f'"classes" maps each class to its other spellings, or use --accept {quote(c.name)} if '
                "they do differ"
            )
        elif not c.accepted and (evidence := spelling.translation(sets, c.is_label)):
            problems.append(
                f"column {quote(c.name)} holds {evidence}. If they mean the same, map their spellings in a "
                f"--schema file. If not, use --accept {quote(c.name)}"
            )
        elif evidence := clash or (spelling.doubt(sets) if c.is_label else None):
            warnings.append(
                f"column {quote(c.name)} holds {evidence}; they count as different values. If they are "
                "the same, map their spellings in a --schema file"
            )
    return {"values": values, "problems": problems, "warnings": warnings}
