"""Bounds on input, far above real use, so that a wrong or hostile file is refused before it fills memory."""

from __future__ import annotations

from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.memory import available_bytes, size_text

MAX_COLUMNS = 100_000
MAX_CLASSES = 2_000
MAX_CATEGORIES = 100_000
#: A category with more levels gets no indicators, but each level's mean outcome. Without a label there is no
#: such mean, and the second limit holds.
MOST_INDICATORS, MAX_INDICATORS = 100, 2_000
MAX_LINE_BYTES = 16 << 20
MAX_NAME_LENGTH = 1_000
#: Sums of squares of such numbers stay finite in float64.
MAX_MAGNITUDE = 1e100

_ALWAYS_FITS = 64 << 20


def check_size(rows: int, columns: int, file: str | None) -> None:
    """Refuse a table that is too wide, or too large for the memory that is free, before it is allocated."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{columns:,} columns are more than the limit of {MAX_COLUMNS:,}", file=file)
    check_bytes(8 * rows * max(columns, 1), f"{rows:,} rows of {columns:,} columns", file)


def check_bytes(needed: int, what: str, file: str | None) -> None:
    if needed > _ALWAYS_FITS and needed > (free := available_bytes()):
        raise InputError(
            f"{what} need {size_text(needed)}, but only {size_text(free)} of memory is free; "
            "use fewer rows or columns, or more nodes",
            file=file,
        )
