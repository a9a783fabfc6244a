"""A site's rows in the encoding that the schema file fixes. Nothing is negotiated.

No row may decide whether a run fails, or what it prints. So a cell that does not fit the schema is a gap, a
row without a usable label is left out, and neither is reported. Only the header can be refused.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data import missing
from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, listing
from ppdm_mpi.data.codes import padding
from ppdm_mpi.data.column import Column, indicators
from ppdm_mpi.data.header import TARGET, Header
from ppdm_mpi.data.matching import ColumnPlan, find_column, locate, plan_columns
from ppdm_mpi.data.numeric import read_number_words, real_words
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema, ignore
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.value_labels import as_declared
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints

HEADER = Release("header", "Site 0 sent all sites its column names.", "public", rows="none")

_DRAFT = "`ppdm schema FILE -o study.json` drafts one for you to review"
_UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class PrivateRows:
    #: Its `fill` values are not yet known.
    schema: Schema
    #: (n, columns): a number or a category's code, and NaN for a gap.
    cells: Floats
    #: (n,): the class, which is 0 in all rows if there are no classes, and -1 where the label is unusable.
    codes: Ints
    #: (n,): the label as a number, for regression.
    numbers: Floats | None
    #: The public limits of each column and, last, of the label.
    bounds: Floats
    #: (n, columns): the gaps that are cells which do not fit the schema. Only `check` may look at them.
    unfit: NDArray[np.bool_]

    @property
    def numeric(self) -> list[int]:
        """The places of the columns that hold numbers."""
        return [j for j, column in enumerate(self.schema.columns) if column.categories is None]

    def labelled(self) -> PrivateRows:
        kept = self.codes >= 0
        numbers = None if self.numbers is None else self.numbers[kept]
        return replace(
            self, cells=self.cells[kept], codes=self.codes[kept], numbers=numbers, unfit=self.unfit[kept]
        )

    def features(self) -> Floats:
        """The matrix that `Schema.encode` gives, with its gaps."""
        parts = []
        for column, cells in zip(self.schema.columns, self.cells.T[:, :, None], strict=True):
            if column.categories is not None:
                levels = np.arange(len(column.categories.levels))
                cells = np.where(np.isnan(cells), np.nan, cells == levels[indicators(len(levels))])
            parts.append(cells)
        return np.hstack(parts)


def check_schema(options: ColumnOptions, labelled: bool = True) -> None:
    """Refuse column options that leave anything to be learned from the rows."""
    declared = options.declared
    if not declared.columns:
        raise FederationError(
            f"--epsilon needs --schema, a file that lists the columns, their categories and the classes: "
            f"whatever is taken from the rows could give one away. {_DRAFT}"
        )
    unlisted = [name for name, kind in declared.columns.items() if kind in ("category", None)]
    unlisted += [name for name in map(str, options.categorical) if declared.columns.get(name) == "number"]
    if unlisted:
        raise FederationError(
            f'with --epsilon, the schema file must say "number" or list the categories for '
            f"{listing(unlisted)}: a category taken from the rows could give one away. {_DRAFT}"
        )
    if labelled and not options.numeric_label and not declared.classes:
        raise FederationError(
            f'with --epsilon, the schema file must list the "classes": a class taken from the rows could '
            f"give one away. {_DRAFT}"
        )
    codes = [code.rpartition("=")[2] for code in options.missing]
    if padded := [code for code in chain(codes, *declared.missing.values()) if padding(code)]:
        raise FederationError(
            f"the missing code {listing(padded)} cannot be used with --epsilon: whether it also stands for "
            "the number without its zeros depends on the other rows. Give it without them"
        )
    if options.time is not None or options.outcome.timed:
        raise FederationError(
            "--task survival cannot be used with --epsilon, which has no noisy sums of times"
        )
    if options.group is not None:
        raise FederationError(
            "--group cannot be used with --epsilon: the guarantee is for one row, and a person with several "
            "rows would have less. Keep one row for each person, at one site"
        )


def reading_options(options: ColumnOptions) -> ColumnOptions:
    """The options with which to read a file, so that no row changes how the others are read."""
    label = options.declared.label if options.label is None else options.label
    names = [*options.declared.columns, *([] if label is None else [str(label)])]
    positions = all(name.removeprefix("-").isdecimal() for name in names)
    # A guess could take a row for the header, which is public.
    header = not positions if options.header is None else options.header
    return replace(options, header=header, guess_nothing=True)


async def encode_rows(
    fed: Federation, table: Table, options: ColumnOptions, labelled: bool = True
) -> PrivateRows:
    declared = options.declared
    layout = table.header
    if layout.sparse:  # which columns a sparse file mentions depends on its rows
        layout = layout._replace(names=(TARGET,)).spanning(declared.columns)
    # The header is sent only once it fits the schema, since a file without one begins with a row.
    if fed.site.index == 0 and (
        problems := plan_columns({layout: [0]}, options, declared, labelled).problems
    ):
        raise table.error(problems[0])
    names, *flags = await fed.broadcast(HEADER, layout)
    return rows_under(Header(tuple(names), *flags), table, options, labelled)


def rows_under(layout: Header, table: Table, options: ColumnOptions, labelled: bool) -> PrivateRows:
    """The table's rows, in the order of the `layout`'s columns."""
    declared = options.declared
    plan = plan_columns({layout: [0]}, options, declared, labelled)
    table = missing.without(table, missing.everywhere(options.missing)).spanning(plan.layout.names)
    label = plan.label if labelled else None
    places = _places(table, plan, label)
    table = as_declared(table, plan.layout, places, label, options)
    table, column_missing = missing.apply_column_codes(table, options, plan.layout, places)

    listed = {find_column(plan.layout, name): name for name in declared.columns}
    limits = {name: declared.bounds.get(listed.get(name, ""), _UNBOUNDED) for name in (*plan.features, label)}
    columns, cells, unfit = [], [], []
    for name in plan.features:
        if isinstance(kind := declared.columns[listed[name]], Vocabulary):
            codes = kind.encode(table.categories(places[name], kind))
            columns.append(Column(name, (0.0,) * len(kind.levels[indicators(len(kind.levels))]), kind))
            cells.append(np.where(codes < 0, np.nan, codes))
            unfit.append(codes == UNKNOWN)
        else:
            columns.append(Column(name, (0.0,)))
            cells.append(_numbers(table, places[name], limits[name]))
            unfit.append(np.isnan(cells[-1]) & _has_words(table, places[name]))

    classes, codes, numbers = Vocabulary(), np.zeros(len(table), np.int64), None
    if label is not None and options.numeric_label:
        numbers = _numbers(table, places[label], limits[label])
        codes[~np.isfinite(numbers)] = -1
    elif label is not None and declared.classes:
        classes = declared.classes
        codes = np.maximum(classes.encode(table.categories(places[label], classes)), -1)
    schema = Schema(
        tuple(columns),
        plan.layout,
        plan.label,
        classes,
        missing.everywhere(options.missing),
        numeric=numbers is not None,
        column_missing=column_missing,
    )
    bounds = np.array([*limits.values()], np.float64)
    return PrivateRows(schema, np.column_stack(cells), codes, numbers, bounds, np.column_stack(unfit))


def _numbers(table: Table, j: int, bounds: tuple[float, float]) -> Floats:
    """Column j, with a cell such as <5 at its limit, as `predict` reads it.

    Other rows cannot say what 4,052 means. It is thousands if the public bounds hold that many, or if there
    are none and commas part the cells.
    """
    numbers = table.numbers[:, j].copy()
    read_number_words(table, j, numbers, ignore)
    if j in table.words:
        codes, levels = table.words[j]
        values = [float(w.replace(",", "")) if AMBIGUOUS_NUMBER.fullmatch(w) else np.nan for w in levels]
        whole, reach = np.array([*values, np.nan])[codes], max(map(abs, bounds))
        thousands = np.abs(whole) <= 2 * reach if np.isfinite(reach) else table.delimiter == ","
        np.copyto(numbers, np.where(thousands, whole, whole / 1000), where=~np.isnan(whole))
    return numbers


def _has_words(table: Table, j: int) -> NDArray[np.bool_]:
    return (
        table.words[j].where(real_words(table, j).__contains__)
        if j in table.words
        else np.zeros(len(table), bool)
    )


def _places(table: Table, plan: ColumnPlan, label: str | None) -> dict[str, int]:
    try:
        places = locate(table.header, plan.layout, plan.label, plan.features, partial=False)
    except InputError as error:
        raise table.error(error.cause) from None
    if absent := [name for name in (*plan.features, label) if name is not None and name not in places]:
        raise table.error(f"the schema file lists {listing(absent)}, which this file's header does not")
    return places
