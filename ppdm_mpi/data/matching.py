"""Which column of one file is which column of another, and which of them the user's flags mean."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ppdm_mpi.data.cells import LABEL_NAMES, clean, fold, listing, quote
from ppdm_mpi.data.declared import Declared
from ppdm_mpi.data.formula import SITE, parse
from ppdm_mpi.data.header import Header, name_in_file
from ppdm_mpi.data.options import EXPOSURE, ROWS, TIME, ColumnOptions
from ppdm_mpi.errors import InputError

SHIFTED = "LIBSVM indices seem to count from another start (0 or 1)"


@dataclass
class ColumnPlan:
    """The use of each column, by its name in the file that all others are matched to."""

    #: That file's columns, without row names.
    layout: Header
    label: str | None
    features: list[str]
    #: The features that a flag or the schema file gives a kind: "number" or "category".
    kinds: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    group: str | None = None
    #: The columns that are taken as they stand, and perhaps ROWS.
    accepted: list[str] = field(default_factory=list)
    #: The columns of `ColumnOptions.amounts`. Only the exposure is also a feature, since new rows need it.
    amounts: dict[str, str] = field(default_factory=dict)
    #: Whether a formula gives each site coefficients of its own.
    by_site: bool = False

    @property
    def roles(self) -> dict[str, str]:
        """The flag of each column that is neither the label nor an ordinary feature."""
        return {
            name: flag for flag, name in {**self.amounts, "--group": self.group}.items() if name is not None
        }

    @property
    def needed(self) -> list[str]:
        """The columns besides the label that every training file must have."""
        return list(dict.fromkeys([*self.features, *self.roles]))


def match_names(names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """The position in `names` of each wanted name that is there, exactly or in one other spelling."""
    place = {name: j for j, name in enumerate(names)}
    wanted = list(wanted)
    found = {name: place.pop(name) for name in wanted if name in place}
    if len(found) < len(wanted):
        spare, seekers = _by_fold(place), _by_fold(name for name in wanted if name not in found)
        for key, group in seekers.items():
            if len(group) == 1 and len(spare.get(key, ())) == 1:
                found[group[0]] = place[spare[key][0]]
    return found


def _by_fold(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(fold(name), []).append(name)
    return groups


def find_column(header: Header, column: str | int) -> str | None:
    """The name of the column that a flag means. A name wins over a position."""
    text = clean(str(column))
    if isinstance(column, str) and (found := match_names(header.names, [text])):
        return header.names[found[text]]
    if text.removeprefix("-").isdecimal() and len(text) < 10:
        position = int(text)
        return header.names[position] if -len(header.names) <= position < len(header.names) else None
    return header.names[0] if text == "" and header.names[0] == "Unnamed: 0" else None


def find_columns(header: Header, column: str | int) -> list[str]:
    """Like `find_column`, but a name that the file repeats means every column that has it."""
    if (name := find_column(header, column)) is None:
        return []
    return header.namesakes.get(name, [name]) if fold(name) == fold(clean(str(column))) else [name]


def repeated_name(name: str, count: int) -> str:
    shown = quote(name_in_file(name))
    return (
        f"{count} columns are called {shown}; give each its own name, or leave them out with --drop {shown}"
    )


def no_such_column(flag: str, column: str | int, header: Header) -> str:
    start = f"{flag}: there is no column {quote(str(column))}"
    if not header.named:
        return f"{start}; there is no header, so give a position from 0 to {len(header.names) - 1}"
    if close := difflib.get_close_matches(str(column), header.names, n=1):
        return f"{start}; did you mean {quote(close[0])}?"
    return f"{start}; the columns are {listing(header.names, 20)}"


def by_position(header: Header, layout: Header) -> bool:
    """Whether a file with `header` can be matched to `layout` only by the order of its columns."""
    if header.sparse and layout.sparse:
        return False
    if header.named and not layout.named:
        return not set(header.content) <= set(layout.names)
    return not header.named


def counts_differently(one: Header, other: Header) -> bool:
    """Whether, of two sparse files, one seems to number its columns from 0 and the other from 1."""
    if not (one.sparse and other.sparse and min(len(one.names), len(other.names)) > 1):
        return False
    return one.names[0] != other.names[0] and len(one.names) == len(other.names)


def locate(
    header: Header, layout: Header, label: str | None, features: Collection[str], *, partial: bool = True
) -> dict[str, int]:
    """Where a file has each column of `layout`; columns that it lacks are left out.

    Without names on both sides, the file must hold all of the layout's columns in order, or all but the
    dropped ones. If it may be `partial`, it can also leave out the label.
    """
    if not by_position(header, layout):
        found = match_names(header.names, layout.names)
        if header.has_target and label is not None:
            found[label] = len(header.names) - 1
        return found
    content = set(header.content)
    places = [j for j, name in enumerate(header.names) if name in content]
    used = {*features, label}
    choices = [list(layout.names), [name for name in layout.names if name != label]]
    choices += [[name for name in choice if name in used] for choice in choices]
    found = {}
    if header.has_target and (label is not None or not layout.has_target):
        last = places.pop()
        found = {} if label is None else {label: last}
        choices = choices[1::2]
    elif not partial:
        choices = choices[::2]
    fitting = [choice for choice in choices if len(choice) == len(places)]
    if not fitting:
        expected = " or ".join(map(str, sorted({len(choice) for choice in choices})))
        raise InputError(
            f"columns are matched by position where a file has no header, but this file has "
            f"{len(places)} where {expected} are expected"
        )
    if len({tuple(name if name in features else None for name in choice) for choice in fitting}) > 1:
        raise InputError(
            "with no header, it is unclear whether this file leaves out the label or the dropped column; "
            "give it all the columns of the training files, or the features alone"
        )
    return found | dict(zip(fitting[0], places, strict=True))


def plan_columns(
    holders: Mapping[Header, Sequence[int]], options: ColumnOptions, declared: Declared, labelled: bool
) -> ColumnPlan:
    """Choose the label and the features. `holders` lists the sites that have each header, in site order."""
    # A format that keeps the label apart has no real name for it.
    reference = min(holders, key=lambda header: (not header.named, header.named and header.has_target))
    if reference.sparse:
        reference = reference.spanning(name for header in holders if header.sparse for name in header.names)
    plan = ColumnPlan(reference._replace(names=tuple(reference.content)), None, [])

    def resolve(flag: str, column: str | int) -> str | None:
        name = find_column(reference, column)
        if name is None and not (flag == "--drop" and any(find_column(h, column) for h in holders)):
            plan.problems.append(no_such_column(flag, column, reference))
        return name

    dropped = {name for c in options.drop if resolve("--drop", c) for name in find_columns(reference, c)}
    if options.group is not None:
        plan.group = resolve("--group", options.group)
    plan.amounts = {flag: name for flag, c in options.amounts.items() if (name := resolve(flag, c))}
    if (TIME in options.amounts) != options.outcome.timed:
        plan.problems.append("--task survival and --time COL, the column of follow-up times, need each other")
    plan.accepted = [name for c in options.accept if (name := ROWS if c == ROWS else resolve("--accept", c))]
    first = next(iter(holders))
    shifted = [
        site for header, sites in holders.items() if counts_differently(first, header) for site in sites
    ]
    if shifted and reference.names[0] not in plan.accepted:
        plan.problems.append(
            f"{SHIFTED} at {site_list(shifted)} than at {site_list(holders[first])}; number them alike, "
            f"or use --accept {quote(reference.names[0])}"
        )
    kept = [name for name in plan.layout.names if name not in dropped and name not in plan.roles]
    given = declared.label if options.label is None else options.label
    if given is not None:
        plan.label = resolve("--label", given)
        if plan.label is not None and plan.label not in kept:
            why = "is dropped" if plan.label in dropped else "holds row names"
            why = f"is the {plan.roles[plan.label]}" if plan.label in plan.roles else why
            plan.problems.append(f"the label, column {quote(plan.label)}, {why}; choose another with --label")
            plan.label = None
    elif kept and (labelled or (reference.has_target and kept[-1] == reference.names[-1])):
        plan.label = _last_column(holders, kept) if labelled else kept[-1]
    plan.features = [name for name in kept if name != plan.label]

    if declared.columns:
        listed = {resolve("the schema file", name): kind for name, kind in declared.columns.items()}
        plan.features = [name for name in plan.features if name in listed]
        kinds = {name: listed[name] for name in plan.features if listed[name] is not None}
        plan.kinds = {name: "number" if kind == "number" else "category" for name, kind in kinds.items()}
    for column in options.categorical:
        if (name := resolve("--categorical", column)) in plan.features:
            plan.kinds[str(name)] = "category"
    all_named = _follow_formula(plan, options) or bool(declared.columns)
    if EXPOSURE in plan.amounts:
        plan.features.append(plan.amounts[EXPOSURE])
        plan.kinds[plan.amounts[EXPOSURE]] = "number"
    used = {*plan.needed, plan.label}
    for name, namesakes in reference.namesakes.items():
        if used.intersection(namesakes) and len(set(namesakes) - dropped) > 1:
            plan.problems.append(repeated_name(name, len(namesakes)))
    if not plan.features and not plan.problems:
        plan.problems.append(
            "no column is left as a feature"
            + ("; if the file has several, name their separator with --delimiter" if len(kept) == 1 else "")
        )
    _compare(plan, holders, options, all_named, guessed=given is None and labelled)
    return plan


def _follow_formula(plan: ColumnPlan, options: ColumnOptions) -> bool:
    """Keep only the features of any formula. True if it names them all, and so has no dot."""
    if options.formula is None:
        return False
    formula = parse(options.formula, tuple(plan.features))
    found = {name: plan.features[j] for name, j in match_names(plan.features, formula.columns).items()}
    for name in formula.columns:
        known = match_names(plan.layout.names, [name])
        if name in found or name == SITE:
            continue
        elif not known:
            plan.problems.append(no_such_column("--formula", name, plan.layout))
        elif plan.layout.names[known[name]] != plan.amounts.get(EXPOSURE):
            plan.problems.append(f"--formula: column {quote(name)} is left out, or has another role")
    if not (found or plan.problems or EXPOSURE in plan.amounts):
        plan.problems.append("--formula must name a column of the files right of the ~")
    plan.features = [name for name in plan.features if name in found.values()]
    plan.kinds |= {found[name]: "category" for name in (*formula.categories, SITE) if name in found}
    if SITE in found:
        plan.accepted.append(found[SITE])
    else:  # a survival model has a baseline for each site anyway
        plan.by_site = any(
            f.is_site for term in formula.terms if len(term) > options.outcome.timed for f in term
        )
    return formula == parse(options.formula)


def _last_column(holders: Mapping[Header, Sequence[int]], kept: Sequence[str]) -> str:
    """The column that comes last at most sites. In a tie, a name such as `class` wins, then site order."""
    votes: Counter[str] = Counter()
    for header, sites in holders.items():
        if header.named and not header.has_target and (found := match_names(header.names, kept)):
            votes[max(found, key=found.__getitem__)] += len(sites)
    return max(votes, key=lambda name: (votes[name], name.casefold() in LABEL_NAMES), default=kept[-1])


def _compare(
    plan: ColumnPlan,
    holders: Mapping[Header, Sequence[int]],
    options: ColumnOptions,
    all_named: bool,
    guessed: bool,
) -> None:
    """Note the columns that only some sites have, and choices that depend on which site comes first.

    If the user has `all_named` the features, a site may have further columns.
    """
    lacking: dict[str, list[int]] = {}
    extra: dict[str, list[int]] = {}
    other_last: list[int] = []
    for header, sites in holders.items():
        if by_position(header, plan.layout):
            continue
        if header.sparse and plan.layout.sparse:
            header = header.spanning(plan.layout.names)
        found = locate(header, plan.layout, plan.label, plan.features)
        for name in (*plan.needed, plan.label):
            if name is not None and name not in found:
                lacking.setdefault(name, []).extend(sites)
        known = {header.names[j] for j in found.values()}
        for column in options.drop:  # a position counts in the reference file alone
            if not (str(column).lstrip("-").isdecimal() and find_column(plan.layout, column)):
                known.update(find_columns(header, column))
        for name in () if all_named else header.content:
            if name not in known:
                extra.setdefault(name, []).extend(sites)
        used = [found[name] for name in plan.features if name in found]
        if guessed and plan.label in found and used and found[plan.label] < max(used):
            other_last.extend(sites)
    for columns, verb in ((lacking, "absent at"), (extra, "present only at")):
        groups: dict[tuple[int, ...], list[str]] = {}
        for name, sites in columns.items():
            groups.setdefault(tuple(sorted(sites)), []).append(name)
        for where, names in groups.items():
            subject = f"column {listing(names)} is" if len(names) == 1 else f"columns {listing(names)} are"
            role = {**plan.roles, str(plan.label): "label"}.get(names[0]) if len(names) == 1 else None
            remedy = f"it is the {role}" if role else "correct the header, or use --drop"
            plan.problems.append(f"{subject} {verb} {site_list(where)}; {remedy}")
    if other_last:
        plan.warnings.append(
            f"the label is taken to be {quote(str(plan.label))}, which is not the last column at "
            f"{site_list(other_last)}; confirm it with --label"
        )


def site_list(sites: Iterable[int], most: int = 8) -> str:
    """Site numbers for a message."""
    sites = sorted(sites)
    more = f" and {len(sites) - most:,} more" if len(sites) > most else ""
    return f"site{'s' if len(sites) > 1 else ''} {', '.join(map(str, sites[:most]))}{more}"
