"""Joining the sites' lists of labels or categories, without making two of what is one."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import combinations

from ppdm_mpi.data.cells import fold, in_order, is_number, listing
from ppdm_mpi.data.codes import code_key, has_fractions, mixes_words_and_fractions, padding, value_key
from ppdm_mpi.data.matching import site_list
from ppdm_mpi.data.vocabulary import Vocabulary

_SYNONYMS = ({"yes", "y", "true", "t", "positive", "pos"}, {"no", "n", "false", "f", "negative", "neg"})

#: Each set of values that some site holds, and the sites that hold it.
Holdings = dict[frozenset[str], list[int]]


def unite(held: Sequence[Collection[str]], what: str, one_source: bool) -> tuple[Vocabulary, list[str]]:
    """The union of the values that each site holds, and warnings about it.

    Spellings that differ only in case, in punctuation or in how a number is written are one value, in the
    first site's spelling, unless they may be codes and some file holds both. `one_source` says that all sites
    come from one file.
    """
    words = list(dict.fromkeys(word for words in held for word in words))
    files = [words] if one_source else held
    strict = _holds_codes(words, files)
    fractions = has_fractions(words)
    plain_integers = (
        any(map(is_number, words))
        and all(is_number(value_key(word)) and code_key(word) == value_key(word) for word in words)
        and not fractions
    )
    levels, warnings = [], []
    aliases: dict[str, str] = {}
    for group in _grouped(words, code_key if strict else value_key):
        numbers = plain_integers or is_number(group[0])
        may_differ = fractions if numbers else not _are_one_word(group)
        if len(group) > 1 and may_differ and _in_one_file(group, files, str):
            levels += group
            warnings.append(f"{what} {listing(group)} are kept apart, because one file holds more than one")
            continue
        level = value_key(group[0]) if plain_integers else group[0]
        levels.append(level)
        aliases.update((word, level) for word in group if word != level and not plain_integers)
        if len(set(map(code_key, group)) if numbers else group) > 1:
            warnings.append(f"{what} {listing(group)} are spelled differently and count as one")
    if strict and (twins := [g for g in _grouped(levels, value_key) if len(set(map(code_key, g))) > 1]):
        warnings.append(f"{what} {listing(twins[0])} and their like are kept apart, as different codes")
    return Vocabulary(tuple(in_order(levels)), aliases, strict), warnings


def _are_one_word(spellings: Sequence[str]) -> bool:
    """Whether they differ as people type a word, as in Male and MALE, and not as codes do, as in a and A."""
    key = fold(spellings[0])
    typed = all(word in (word.lower(), word.upper(), word.title(), word.capitalize()) for word in spellings)
    return typed and (sum(map(str.isalpha, key)) > 2 or key == "no")


def _holds_codes(words: Collection[str], files: Sequence[Collection[str]]) -> bool:
    """Whether the values show that the spelling of a number matters in this column."""
    return mixes_words_and_fractions(words) or any(
        len(set(map(padding, group)) - {None}) > 1 or _in_one_file(group, files, code_key)
        for group in _grouped(filter(is_number, words), value_key)
        if len(group) > 1
    )


def _grouped(words: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(key(word), []).append(word)
    return list(groups.values())


def _in_one_file(group: Sequence[str], files: Sequence[Collection[str]], key: Callable[[str], str]) -> bool:
    """Whether some file holds two of the group's spellings that differ in their key."""
    return any(len({key(word) for word in group if word in words}) > 1 for words in files)


def holdings(held: Sequence[Collection[str]], vocabulary: Vocabulary) -> Holdings:
    result: Holdings = {}
    for site, words in enumerate(held):
        if words:
            levels = frozenset(vocabulary.levels[vocabulary.code(word)] for word in words)
            result.setdefault(levels, []).append(site)
    return result


def clash(sets: Holdings) -> str | None:
    """Evidence that two groups of sites write the same classes in different ways, if there is any."""
    islands = _islands(sets)
    for one, other in combinations(islands[:50], 2):
        numeric = [all(map(is_number, words)) for words in (one, other)]
        rich = [len(words) > 1 for words in (one, other)]
        few = all(rich) or len(one | other) <= 4
        abbreviated = any(rich) and few and any(_shortens(fold(a), fold(b)) for a in one for b in other)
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


def translation(sets: Holdings, is_label: bool) -> str | None:
    """Evidence that the sites spell the same few values in two ways, such as M/F and male/female."""
    islands = _islands(sets)
    if len(islands) < 2 or not all(2 <= len(words) == len(islands[0]) <= 3 for words in islands):
        return None
    one, other = islands[:2]
    if all(map(is_number, one | other)):
        # Numbers in a row, such as 0/1 beside 2/3, are likelier to be different classes.
        same = (
            is_label and len(islands) == 2 and set(map(float, one | other)) != set(_from_least(one | other))
        )
    else:
        pairs = [(a, b) for a in one for b in other]
        shortened = {a for a, b in pairs if _shortens(fold(a), fold(b))}
        yes_or_no = any(fold(a) in group and fold(b) in group for a, b in pairs for group in _SYNONYMS)
        same = shortened == one or yes_or_no or any(is_number(a) != is_number(b) for a, b in pairs)
    return _contrast(sets, one, other) if same else None


def _from_least(numbers: Collection[str]) -> list[float]:
    return [min(map(float, numbers)) + step for step in range(len(numbers))]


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
