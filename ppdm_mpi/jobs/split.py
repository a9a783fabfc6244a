"""Dealing one file's rows to a CSV file for each site, and to one for testing."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.dealing import deal
from ppdm_mpi.data.filters import filter_rows, leaves_nothing
from ppdm_mpi.data.header import name_in_file
from ppdm_mpi.data.numeric import Warn, check_formulas
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_batches
from ppdm_mpi.data.readers.joining import concatenate
from ppdm_mpi.data.schema import ignore
from ppdm_mpi.data.table import Table, row_batches
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.sources import MAX_SITES
from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.storage.ownership import mark_text

_OUTPUT = re.compile(r"(site-[0-9]{3,}|test)\.csv")


def split(
    file: PathLike,
    sites: int,
    folder: PathLike,
    *,
    scheme: str = "iid",
    test_fraction: float = 0.0,
    alpha: float = 0.5,
    seed: int = 0,
    columns: ColumnOptions | None = None,
    warn: Warn = print_warning,
) -> dict[str, int]:
    """Write site-000.csv and so on, and a stratified test.csv if asked. Returns each file's number of rows.

    Every column is kept, so that the flags which fit `file` fit the new files too. The rows of
    a group stay in one file.
    """
    columns = columns or ColumnOptions()
    if not 1 <= sites <= MAX_SITES:
        raise InputError(f"the number of sites must be between 1 and {MAX_SITES:,}")
    digits = max(3, len(str(sites - 1)))  # so that a shell's site-*.csv is in site order
    names = [f"site-{site:0{digits}}.csv" for site in range(sites)] + ["test.csv"] * (test_fraction > 0)
    guard = Guard(file, columns)
    for name in names:
        guard.in_folder(Path(folder, name), "table")
    _check_for_leftovers(Path(folder), names)
    table, lines = _read(file, columns)
    for note in table.notes:
        warn(f"{table.file}: {note}")
    for j in table.spellings:
        check_formulas(table, j, ignore)
    parts, test = deal(
        table, columns, sites, scheme, seed, test_fraction=test_fraction, alpha=alpha, warn=warn
    )
    if test_fraction > 0 and not len(test):
        raise table.error(f"--test-fraction {test_fraction:g} of {len(table):,} rows leaves none to test on")
    if columns.drop:
        warn("the new files keep every column, so give --drop to the commands that read them too")
    header = (
        csv_line(map(name_in_file, table.header.names))
        if table.header.named or table.header.has_target
        else ""
    )
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder: {error.strerror}", file=folder) from None
    files = {os.path.join(folder, name): rows for name, rows in zip(names, [*parts, test], strict=False)}
    with ExitStack() as stack:  # no earlier file is replaced until all the new ones are written
        for path, rows in files.items():
            temporary = stack.enter_context(replacing(path))
            with open(temporary, "w", encoding="utf-8", newline="") as stream:
                stream.write(header)
                stream.writelines(map(lines.__getitem__, rows.tolist()))
            mark_text(temporary, path, "table")
    return {path: len(rows) for path, rows in files.items()}


def _check_for_leftovers(folder: Path, names: Collection[str]) -> None:
    present = {path.name for path in folder.glob("*.csv") if _OUTPUT.fullmatch(path.name)}
    if stale := sorted(present - set(names)):
        raise InputError(
            f"an earlier split left {listing(stale)}, which would be mixed up with the new files; "
            "remove them, or choose another folder",
            file=folder,
        )


def _read(file: PathLike, options: ColumnOptions) -> tuple[Table, list[str]]:
    """The table, and each row as a line of CSV: with its cells as typed, where the format has them."""
    lines: list[str] = []

    def batches() -> Iterator[Table]:
        for batch in read_batches(file, options, lambda header: range(len(header.names))):
            if batch.typed:
                lines.extend(_lines(batch))
            yield batch

    table = concatenate(batches())
    if not lines:
        for rows in row_batches(*table.numbers.shape):
            lines += _lines(table.take(np.arange(*rows.indices(len(table)))))
    table, kept = filter_rows(table, options)
    if not len(table):
        raise table.error(leaves_nothing(options))
    return table, [lines[row] for row in kept.tolist()]


def _lines(table: Table) -> list[str]:
    return csv_lines([table.text(j) for j in range(len(table.header.names))])
