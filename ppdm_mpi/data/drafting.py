"""A draft of a schema file, from one site's rows."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdm_mpi.data import labels, missing
from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.declared import VERSION
from ppdm_mpi.data.findings import Examined, Finding, examine
from ppdm_mpi.data.matching import find_column, plan_columns
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.screening import are_scattered
from ppdm_mpi.data.spelling import unite
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.value_labels import as_declared
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import InputError

NOT_PRIVATE = (
    "The classes, categories and any bounds in this draft were taken from the rows, so they are not private. "
    "Review them before you share the file: remove what could give a person away, and add what other sites "
    "hold."
)

#: A value with fewer rows than this is pointed out.
_RARE = 5


def draft(table: Table, options: ColumnOptions, labelled: bool, bounds: bool, warn: Warn) -> dict[str, Any]:
    """The contents of a schema file that fits the table. With `bounds`, numbers get their rounded ranges."""
    declared = options.declared
    plan = plan_columns({table.header: [0]}, options, declared, labelled)
    if plan.problems:
        raise table.error(plan.problems[0])
    places = {name: j for j, name in enumerate(table.header.names)}
    table = as_declared(table, plan.layout, places, plan.label, options)
    table, codes = missing.apply_column_codes(table, options, plan.layout, places)
    given = {find_column(table.header, name): kind for name, kind in declared.columns.items()}

    def number(name: str) -> str | dict[str, float]:
        if limits := declared.bounds_of([name]).get(name):
            return {
                key: value for key, value in zip(("min", "max"), limits, strict=True) if math.isfinite(value)
            }
        return _range(table.numbers[:, places[name]]) if bounds else "number"

    contents: dict[str, Any] = {"format": "ppdm-schema", "version": VERSION, "note": NOT_PRIVATE}
    columns: dict[str, Any] = {}
    aside = []
    for name in plan.features:
        listed = kind if isinstance(kind := given.get(name), Vocabulary) else None
        try:
            found = examine(table, places[name], plan.kinds.get(name), listed, labelled=False)
        except InputError as error:
            warn(f"{error}. The draft leaves this column out")
            continue
        distinct = len(found.cells.levels) if found.cells and name not in plan.kinds else 0
        if Finding.UNFIT in found.findings or are_scattered(distinct, found.present):
            aside.append(name)
        elif {Finding.NUMBERS, Finding.EMPTY}.intersection(found.findings):
            columns[name] = number(name)
            if Finding.PADDED in found.findings:
                warn(f"column {quote(name)} has leading zeros; use --categorical if it holds codes")
        else:
            columns[name] = _values(table, places[name], found, listed, warn)
    if aside:
        warn(f"left out as dates, row numbers, identifiers or free text: {listing(aside)}")
    if not columns:
        raise table.error("no column is left as a feature; name categories with --categorical")

    if (label := plan.label) is not None:
        contents["label"] = label
    if label is not None and labelled and options.numeric_label:
        labels.label_numbers(labels.with_number(table, places[label], warn)[0], places[label], warn)
        columns[label] = number(label)
    elif label is not None and labelled:
        rows, _ = labels.with_class(table, places[label], declared.classes, warn)
        if not len(rows):
            raise table.error(f"no row has a value for the label {quote(label)}")
        found = examine(rows, places[label], "label", declared.classes, labelled=True)
        contents["classes"] = _values(rows, places[label], found, declared.classes, warn)
    contents["columns"] = columns
    everywhere = missing.everywhere(options.missing)
    used = [name for name in table.header.names if name in columns or name == label]
    if gaps := {name: [*everywhere, *codes.get(name, ())] for name in used if everywhere or name in codes}:
        contents["missing"] = gaps
    return contents


def as_json(contents: Mapping[str, Any]) -> str:
    """JSON with a line for each column, for a person to edit."""

    def entry(key: str, value: Any, indent: str) -> str:
        text = json.dumps(value, ensure_ascii=False)
        if key in ("columns", "missing") and not indent:
            text = "{\n" + ",\n".join(entry(name, item, "   ") for name, item in value.items()) + "\n }"
        return f"{indent}{json.dumps(key, ensure_ascii=False)}: {text}"

    return "{" + ",\n ".join(entry(key, value, "") for key, value in contents.items()) + "\n}\n"


def _values(table: Table, j: int, found: Examined, listed: Vocabulary | None, warn: Warn) -> Any:
    """Column j's classes or categories, as a schema file gives them."""
    name = quote(table.header.names[j])
    if listed is not None:
        others = {
            level: [a for a, meant in listed.aliases.items() if meant == level] for level in listed.levels
        }
        return others if listed.aliases else list(others)
    counts = (found.cells or table.categories(j)).counts()
    vocabulary, notes = unite([counts], f"in column {name},", one_source=True)
    rare = [level for level, count in counts.items() if count < _RARE]
    notes += [f"in column {name}, under {_RARE} rows hold {listing(rare)}, which the draft names"] * bool(
        rare
    )
    for note in (*found.remarks, *notes):
        warn(note)
    return list(vocabulary.levels) or "category"


def _range(values: np.ndarray) -> str | dict[str, float]:
    """The values' range, widened to round numbers so that neither end is one row's value as a rule."""
    low, high = (float(end.reduce(values)) for end in (np.fmin, np.fmax))
    if not low < high:
        return "number"
    digits = -math.floor(math.log10(high - low))
    step = 10.0**-digits
    ends = round(math.floor(low / step) * step, digits), round(math.ceil(high / step) * step, digits)
    return {"min": min(ends[0], low), "max": max(ends[1], high)}
