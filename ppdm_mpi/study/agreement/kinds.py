"""Agreeing on what each column holds: numbers, dates, categories, or nothing that a model can use."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.column import Calendar, Column
from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.findings import ORDERS, Finding, examine
from ppdm_mpi.data.matching import ColumnPlan, match_names
from ppdm_mpi.data.numeric import Warn, not_a_number, real_words
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.own_rows import OwnRows
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.study.agreement.vocabularies import Candidate

KINDS = Release(
    "values present and kinds of column",
    "All sites learned the federation's number of rows and of values in each column, and how many sites "
    "hold numbers, codes, dates, text or nothing in it.",
)

_NO_CELLS = TextCells(np.empty(0, dtype=np.int32), [])


class Kinds(NamedTuple):
    #: No site has reported a problem.
    sound: bool
    rows: int
    #: For each feature, the values present in the federation.
    present: dict[str, int]
    #: The columns of numbers and of dates.
    numeric: dict[str, Column]
    #: The categories, and a label of classes.
    candidates: list[Candidate]
    #: What every site's user should be told.
    lines: list[str]


async def agree_on_kinds(
    fed: Federation,
    own: OwnRows,
    plan: ColumnPlan,
    options: ColumnOptions,
    labelled: bool,
    sound: bool,
    report: Callable[[InputError], None],
    warn: Warn,
) -> Kinds:
    """`sound` says that this site has had no problem so far."""
    table, declared = own.table, options.declared
    label = plan.label if labelled and not options.numeric_label else None
    names = [*plan.features, *([label] if label else [])]
    fixed = {
        names[j]: listed
        for name, j in match_names(names, declared.columns).items()
        if isinstance(listed := declared.columns[name], Vocabulary)
    }
    if label and declared.classes:
        fixed[label] = declared.classes
    # For each column, its findings and last its values present. A further row is for the whole table.
    findings = np.zeros((len(names) + 1, len(Finding) + 1), dtype=np.int64)
    cells: dict[str, TextCells] = {}
    dates = DateReader(options.dates) if labelled else None
    for name, counts in zip(names, findings, strict=False):
        if name not in own.places:
            continue
        kind = "label" if name == label else plan.kinds.get(name)
        if kind is None and name in plan.accepted and own.places[name] not in table.words:
            kind = "number"
        try:
            found = examine(table, own.places[name], kind, fixed.get(name), labelled, dates)
        except InputError as error:
            report(error)
            counts[Finding.FAULTY], sound = 1, False
            continue
        counts[list(found.findings)], counts[-1] = 1, found.present
        if found.cells is not None:
            cells[name] = found.cells
        for remark in found.remarks:
            warn(remark)
    findings[-1, [-1, Finding.FAULTY]] = len(table), not sound
    total = await fed.sum_counts(KINDS, findings)
    sound = not total[-1, Finding.FAULTY]

    numbering = total[:-1, Finding.ROW_NUMBERS] > total[:-1, Finding.MEASURED]
    numbering &= numbering.sum() < len(plan.features)
    numeric, candidates, scarce = {}, [], []
    for name, mine, sites, left_out in zip(names, findings.tolist(), total.tolist(), numbering, strict=False):
        if sites[Finding.FAULTY] or sites[Finding.UNFIT] or left_out:
            continue
        numbers, words = sites[Finding.NUMBERS], sites[Finding.WORDS]
        undated = numbers + words + sites[Finding.CODES] + sites[Finding.LIMITS]
        if sites[Finding.DATES] and undated:
            sound = False
            if mine[-1] and mine[Finding.DATES] == (sites[Finding.DATES] < undated):
                cause = "holds dates at some sites only; write them as 2024-12-31 everywhere, or use --drop"
                report(table.error(f"column {quote(name)} {cause} {quote(name)}"))
        elif numbers and words and not sites[Finding.CODES]:
            sound = False
            if mine[Finding.WORDS]:
                report(_mixture(own, name, numbers))
        elif words or sites[Finding.CODES] or name == label or (sites[Finding.LIMITS] and not numbers):
            if name not in cells:
                cells[name] = table.categories(own.places[name]) if name in own.places else _NO_CELLS
            vouched = plan.kinds.get(name) == "category" or bool(sites[Finding.CODES])
            accepted = name in plan.accepted or not labelled
            candidates.append(Candidate(name, cells[name], name == label, vouched, fixed.get(name), accepted))
        elif sites[-1] >= fed.min_rows:
            orders = [order for finding, order in ORDERS.items() if sites[finding]]
            calendar = Calendar(name, orders[0] if len(orders) == 1 else None)
            numeric[name] = Column(name, (0.0,), derived=calendar if sites[Finding.DATES] else None)
        else:
            scarce.append(name)

    def where(finding: Finding) -> list[str]:
        return [names[j] for j in np.flatnonzero(total[:-1, finding] * ~numbering) if names[j] not in scarce]

    remarks = {
        "set aside as dates, row numbers, identifiers or free text": where(Finding.UNFIT),
        "left out as a row number or identifier; use --accept if it is a measurement": [
            names[j] for j in np.flatnonzero(numbering)
        ],
        "used as a feature, though it looks like a row number or identifier; "
        "use --drop unless it is a measurement": where(Finding.COUNTER),
        "taken as categories, since leading zeros tell values apart": where(Finding.CODES),
        "taken as numbers in spite of leading zeros; use --categorical for codes": [
            name for name in where(Finding.PADDED) if name in numeric
        ],
        f"left out, with fewer than {fed.min_rows} values in the federation": scarce * sound,
        "empty at some sites, where the federation's mean stands in": where(Finding.EMPTY) * sound,
    }
    lines = [f"{what}: column{'s' * (len(c) > 1)} {listing(c)}" for what, c in remarks.items() if c]
    unused = numbering | (total[:-1, Finding.UNFIT] > 0)
    present = {name: int(total[j, -1]) for j, name in enumerate(plan.features) if not unused[j]}
    return Kinds(sound, int(total[-1, -1]), present, numeric, candidates, lines)


def _mixture(own: OwnRows, name: str, others: int) -> InputError:
    """Some sites hold numbers in a column and some text. Those with text say so, with an example."""
    j = own.places[name]
    context = f"but only numbers at {others} other site{'s' * (others > 1)}"
    remedy = f", or use --categorical {quote(name)} or a --schema file that maps the spellings"
    return not_a_number(own.table, j, real_words(own.table, j), context, remedy)
