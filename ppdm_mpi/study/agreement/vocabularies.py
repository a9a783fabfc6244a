"""Agreeing on the classes, and on the categories of text columns.

A union is not a sum, so the values themselves must travel. Before any does, the sites hash their values into
B = 2048 buckets, and vote on which buckets have enough rows: see `limits`. A value in any other bucket never
leaves its site. From the share of empty buckets, -B·log(share) estimates the number of common values, and a
column with too many is refused unseen. A rare value does travel if it shares its bucket with common ones, and
a second vote then removes it. To keep that unlikely, a column with many common values is first sifted three
more times, with more buckets and other hashes. All sites learn which buckets are common, and how many rows
and values of each column are rare.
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
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_INDICATORS, MOST_INDICATORS
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Ints, Words
from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.privacy import limits

_BUCKETS, _MOST_BUCKETS = 1 << 11, 1 << 20
_FURTHER_SIFTINGS = 3
_FEW_LEVELS = 20

HASH_COUNTS = Release(
    "counts of labels and categories by hash",
    "All sites learned which hashes of labels and categories are common, and how many rows have a rare one.",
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
    #: The federation's rows with a rare value.
    joined: int

    def is_wide(self, most_indicators: int) -> bool:
        """Whether the levels are too many for indicators, or many are common and far more are rare."""
        many_rare = 4 * self.joined > sum(self.counts.values())
        return len(self.counts) > (_FEW_LEVELS if many_rare else most_indicators)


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
        union = None if offers is None else _union(offers, unlisted, one_source, strict)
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
        rare = list(c.cells.only(rows).levels)
        result[c.name] = Values(vocabulary.restricted(counts), counts, rare, rows, more)
    return result


def _count(codes: Ints, levels: int) -> Ints:
    return np.bincount(codes[codes >= 0], minlength=levels)


def _hashes(words: Sequence[str]) -> Words:
    digests = (hashlib.blake2b(value_key(word).encode(errors="replace"), digest_size=8) for word in words)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")


class _Sifted(NamedTuple):
    #: Marks this site's values that may be common.
    named: Flags
    #: In the federation: about how many values are common, and the rows.
    common: int
    rows: int
    #: The rows that hold other values, and those values, counted again at each site.
    rare_rows: int
    rare_values: int
    fractions: bool


async def _sift(
    fed: Federation, columns: Sequence[tuple[Candidate, Words, Flags]], size: int, salt: int, fewest: int
) -> list[_Sifted]:
    """One vote in `size` buckets. Each column comes with its values' hashes, and those still in question."""
    rows = [_count(c.cells.codes.astype(np.int64), len(c.cells.levels)) for c, _, _ in columns]
    buckets = [(scrambled(hashes, salt) % np.uint64(size)).astype(np.int64) for _, hashes, _ in columns]
    own = [np.bincount(b, n * each[2], size) for b, n, each in zip(buckets, rows, columns, strict=True)]
    vote = await limits.vote_on_groups(fed, own, fewest)
    named = [vote.own[j, b] & columns[j][2] & (rows[j] > 0) for j, b in enumerate(buckets)]
    further = [
        [n.sum(), n[~kept].sum(), np.count_nonzero(n[~kept]), c.is_label and has_fractions(c.cells.levels)]
        for (c, _, _), n, kept in zip(columns, rows, named, strict=True)
    ]
    totals = (await fed.sum_counts(HASH_COUNTS, np.array(further, np.int64))).tolist()
    common = [round(-size * math.log(max(float((~kept).sum()), 0.5) / size)) for kept in vote.kept]
    return [_Sifted(kept, n, *total) for kept, n, total in zip(named, common, totals, strict=True)]


async def _offer(
    fed: Federation,
    candidates: Sequence[Candidate],
    strict: bool,
    report: Callable[[InputError], None],
    fewest: int,
) -> dict[str, list[str]]:
    """The values that this site may name, for each column that passes."""
    columns = [(c, _hashes(c.cells.levels), np.ones(len(c.cells.levels), bool)) for c in candidates]
    offer = {}
    for (c, hashes, _), found in zip(columns, await _sift(fed, columns, _BUCKETS, 0, fewest), strict=True):
        crowded = found.common > _FEW_LEVELS and 4 * found.rare_rows > found.rows
        for salt in range(_FURTHER_SIFTINGS * (found.common > MOST_INDICATORS or crowded)):
            size = min(max(64 * found.common, _BUCKETS), _MOST_BUCKETS)
            (found,) = await _sift(fed, [(c, hashes, found.named)], size, 1 + salt, fewest)
        if problem := _objection(c, found, fed.site.count, strict):
            if strict or c.vouched:
                report(FederationError(problem))
            else:
                fed.site.announce(f"set aside as identifiers or free text: column {quote(c.name)}")
            continue
        offer[c.name] = sorted(compress(c.cells.levels, found.named))
    return offer


def _objection(c: Candidate, found: _Sifted, sites: int, strict: bool) -> str | None:
    """Why the values of a column must not be sent, if they must not."""
    # Several sites may have counted the same rare value. Identifiers are rare in nearly all rows.
    mostly_rare = found.rare_rows >= 0.75 * found.rows
    rare = found.rare_values // (1 if mostly_rare else sites)
    rows, distinct = found.rows, min(found.rows, rare + found.common)
    about = f"{'up to' if mostly_rare else 'about'} {distinct:,}"
    scattered = screening.are_scattered(distinct, rows)
    if c.is_label and (scattered or (found.fractions and distinct > min(20, max(rows / 2, 3)))):
        return screening.not_classes(quote(c.name), about, rows)
    if scattered and not c.vouched and not (strict and found.common > _FEW_LEVELS):
        return screening.identifiers(quote(c.name), about, rows)
    # The estimate is good to a few per cent; the union is counted exactly.
    if (found.common if strict and not c.is_label else distinct) > 1.1 * (limit := _limit(c, strict)):
        return _too_many(c, about, limit)
    return None


def _limit(c: Candidate, labelled: bool) -> int:
    return MAX_CLASSES if c.is_label else MAX_CATEGORIES if labelled else MAX_INDICATORS


def _too_many(c: Candidate, count: str, limit: int) -> str:
    what = "classes" if c.is_label else "categories"
    return f"column {quote(c.name)} has {count} {what} in all, more than the limit of {limit:,}"


def _union(
    offers: Sequence[dict[str, list[str]]], candidates: Sequence[Candidate], one_source: bool, strict: bool
) -> Any:
    """Site 0's answer to all sites' offers."""
    values, problems, warnings = {}, [], []
    for c in candidates:
        if c.name not in offers[0]:
            continue
        held = [dict.fromkeys(offer[c.name]) for offer in offers]
        what = "the labels" if c.is_label else f"in column {quote(c.name)},"
        vocabulary, notes = spelling.unite(held, what, one_source)
        if len(vocabulary.levels) > (limit := _limit(c, strict)):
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
