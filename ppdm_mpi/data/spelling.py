"""Joining the sites' lists of labels or categories, without making two of what is one."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from ppdm_mpi.data.cells import fold, in_order, is_number, listing
from ppdm_mpi.data.matching import site_list
from ppdm_mpi.data.vocabulary import Vocabulary

_SYNONYMS = ({"yes", "y", "true", "t", "positive", "pos"}, {"no", "n", "false", "f", "negative", "neg"})

#: Each set of values that some site holds, and the sites that hold it.
Holdings = dict[frozenset[str], list[int]]


def unite(held: Sequence[Collection[str]], what: str, one_source: bool) -> tuple[Vocabulary, list[str]]:
    """The union of the values that each site holds, and warnings about it.

    Spellings that differ only in case or punctuation are one value, in the first site's spelling, unless some
    file holds both. `one_source` says that all sites come from one file.
    """
    groups: dict[str, list[str]] = {}
    for word in dict.fromkeys(word for words in held for word in words):
        groups.setdefault(fold(word), []).append(word)
    levels, aliases, warnings = [], {}, []
    for group in groups.values():
        if len(group) == 1:
            levels += group
        elif one_source or any(sum(word in words for word in group) > 1 for words in held):
            levels += group
            warnings.append(f"{what} {listing(group)} are kept apart, because one file holds more than one")
        else:
            levels.append(group[0])
            aliases.update(dict.fromkeys(group[1:], group[0]))
            warnings.append(f"{what} {listing(group)} are spelled differently between sites and count as one")
    return Vocabulary(tuple(in_order(levels)), aliases), warnings


def holdings(held: Sequence[Collection[str]], vocabulary: Vocabulary) -> Holdings:
    result: Holdings = {}
    for site, words in enumerate(held):
        if words:
            result.setdefault(frozenset(vocabulary.aliases.get(w, w) for w in words), []).append(site)
    return result


def clash(sets: Holdings) -> str | None:
    """Evidence that two groups of sites write the same classes in different ways, if there is any."""
    islands = _islands(sets)
    for one, other in combinations(islands[:50], 2):
        numeric = [all(map(is_number, words)) for words in (one, other)]
        rich = [len(words) > 1 for words in (one, other)]
        abbreviated = any(rich) and any(_shortens(fold(a), fold(b)) for a in one for b in other)
        # Two equally short lists may be translations. Among more or longer ones, label skew is likelier.
        mirrored = all(rich) and len(one) == len(other) <= 8 and sum(len(i) > 1 for i in islands) == 2
        if numeric[0] != numeric[1] or (not numeric[0] and (mirrored or abbreviated)):
            return _contrast(sets, one, other)
    if {frozenset({"0", "1"}), frozenset({"-1", "1"})} == {words for words in sets if len(words) > 1}:
        return _contrast(sets, {"0"}, {"-1"})
    for a, b in _lookalikes(in_order(set().union(*sets))):
        both = any(a in words and b in words for words in sets)
        if not both and any(len(words) > 1 and (a in words or b in words) for words in sets):
            return _contrast(sets, {a}, {b})
    return None


def doubt(sets: Holdings) -> str | None:
    """Weaker evidence of the same: sites with no value in common, or with equally many but different ones."""
    islands = sorted(_islands(sets), key=len, reverse=True)
    if len(islands) > 1 and len(islands[0]) > 1:
        return _contrast(sets, *islands[:2])
    sizes = {len(words) for words in sets}
    if len(sets) == 1 or len(sizes) != 1 or sizes == {1}:
        return None
    one, other = list(sets)[:2]
    return _contrast(sets, one - other, other - one)


def _contrast(sets: Holdings, one: Collection[str], other: Collection[str]) -> str:
    def side(words: Collection[str]) -> str:
        sites = [site for held, sites in sets.items() if not held.isdisjoint(words) for site in sites]
        return f"{listing(in_order(words))} at {site_list(sites)}"

    return f"{side(one)}, but {side(other)}"


def _islands(sets: Holdings) -> list[frozenset[str]]:
    """The groups of values that are linked by standing at one site."""
    islands: list[frozenset[str]] = []
    for words in sets:
        joined = words.union(*(island for island in islands if island & words))
        islands = [*(island for island in islands if not island & words), joined]
    return islands


def _shortens(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    return not short[-1:].isdigit() and (long.startswith(short) or (len(short) > 3 and long.endswith(short)))


def _lookalikes(levels: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of words for yes or for no, and pairs that a slip of one letter would explain."""
    words = {level: fold(level) for level in levels if not any(map(str.isdigit, level))}
    for (a, x), (b, y) in combinations(words.items() if len(words) <= 200 else (), 2):
        if max(len(x), len(y)) > 1 and any(x in group and y in group for group in _SYNONYMS):
            yield a, b
        elif min(len(x), len(y)) >= 6 and abs(len(x) - len(y)) <= 1 and x[-1] == y[-1] != "i":
            common = sum(block.size for block in difflib.SequenceMatcher(None, x, y).get_matching_blocks())
            if common >= max(len(x), len(y)) - 1:
                yield a, b
