"""Agreeing on the classes, and on the categories of text columns.

A union is not a sum, so the values themselves must travel. Before any does, the sites sum the counts

    h[b] = Σ_sites #{rows whose value hashes to b},   b < B = 2048,

from which -B·log(share of empty b) estimates the number of different values. A column with too many is
refused unseen, and a category whose h[b] is below `min_rows` never leaves its site. A rare category does
travel if it shares its hash with common ones. All sites learn h, with which they can test a guess at a
value: h[b] = 0 proves that no site has it. Class labels travel however rare they are.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data import screening, spelling
from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.codes import has_fractions, value_key
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_CLASSES
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Ints

_BUCKETS = 2048

HASH_COUNTS = Release(
    "counts of labels and categories by hash",
    "All sites learned the federation's counts of labels and categories by hash, so a guess at a rare one "
    "can be tested.",
)
_NAMED = (
    "Each site's class labels and common categories went to site 0, and to any site between. All sites "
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


class Values(NamedTuple):
    """A column's classes or common categories, and the federation's rows of each."""

    vocabulary: Vocabulary
    counts: dict[str, int]


async def agree_on_values(
    fed: Federation,
    candidates: Sequence[Candidate],
    one_source: bool,
    strict: bool,
    report: Callable[[InputError], None],
) -> dict[str, Values]:
    """The values of each usable column. Unless `strict`, identifiers are set aside and not reported."""
    vocabularies = {c.name: c.fixed for c in candidates if c.fixed is not None}
    if unlisted := [c for c in candidates if c.fixed is None]:
        offers = await fed.gather(OWN_VALUES, await _offer(fed, unlisted, strict, report))
        union = None if offers is None else _union(offers, unlisted, one_source)
        union = await fed.broadcast(ALL_VALUES, union)
        for problem in union["problems"]:
            report(FederationError(problem))
        for warning in union["warnings"]:
            fed.site.announce(warning)
        vocabularies |= {name: Vocabulary.from_json(value) for name, value in union["values"].items()}

    usable = [(c, vocabularies[c.name]) for c in candidates if c.name in vocabularies]
    own = [_count(vocabulary.encode(c.cells), len(vocabulary.levels)) for c, vocabulary in usable]
    totals = iter((await fed.sum_counts(VALUE_COUNTS, np.concatenate(own))).tolist() if own else ())
    result = {}
    for c, vocabulary in usable:
        least = 1 if c.is_label else fed.min_rows
        counts = {level: n for level, n in zip(vocabulary.levels, totals, strict=False) if n >= least}
        result[c.name] = Values(vocabulary.restricted(counts), counts)
    if idle := [c.name for c, _ in usable if not c.is_label and len(result[c.name].counts) < 2]:
        fed.site.announce(
            f"left out, without two categories of at least {fed.min_rows} rows each: "
            f"column{'s' * (len(idle) > 1)} {listing(idle)}"
        )
    return result


def _count(codes: Ints, levels: int) -> Ints:
    return np.bincount(codes[codes >= 0], minlength=levels)


async def _offer(
    fed: Federation, candidates: Sequence[Candidate], strict: bool, report: Callable[[InputError], None]
) -> dict[str, list[str]]:
    """The values that this site may name, for each column that passes."""
    hashes = [
        np.array(
            [zlib.crc32(value_key(word).encode(errors="replace")) % _BUCKETS for word in c.cells.levels],
            np.int64,
        )
        for c in candidates
    ]
    own = np.zeros((len(candidates), _BUCKETS + 1), dtype=np.int64)
    for c, buckets, counts in zip(candidates, hashes, own, strict=True):
        np.add.at(counts, buckets, _count(c.cells.codes.astype(np.int64), len(buckets)))
        counts[-1] = c.is_label and has_fractions(c.cells.levels)
    total = await fed.sum_counts(HASH_COUNTS, own)

    offer = {}
    for c, buckets, counts in zip(candidates, hashes, total, strict=True):
        if problem := _objection(c, counts[:-1], fractions=bool(counts[-1])):
            if strict or c.vouched:
                report(FederationError(problem))
            else:
                fed.site.announce(f"set aside as identifiers or free text: column {quote(c.name)}")
            continue
        common = counts[buckets] >= (1 if c.is_label else fed.min_rows)
        offer[c.name] = sorted(word for word, named in zip(c.cells.levels, common, strict=True) if named)
    return offer


def _objection(c: Candidate, counts: Ints, fractions: bool) -> str | None:
    """Why the values of a column with these counts by hash must not be sent, if they must not."""
    rows, empty = int(counts.sum()), _BUCKETS - int(np.count_nonzero(counts))
    distinct = min(rows, round(-_BUCKETS * math.log(max(empty, 0.5) / _BUCKETS)))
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
        if clash and c.is_label:
            problems.append(
                f"the sites seem to spell their labels differently: {clash}. Give a --schema file whose "
                '"classes" maps each class to its other spellings, or lists them all if they do differ'
            )
        elif evidence := clash or (c.is_label and spelling.doubt(sets)):
            warnings.append(
                f"column {quote(c.name)} holds {evidence}; they count as different values. If they are "
                "the same, map their spellings in a --schema file"
            )
    return {"values": values, "problems": problems, "warnings": warnings}
