"""The coefficient table of `--method linear` as text."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from ppdm_mpi.cli.output import table
from ppdm_mpi.methods.linear.coefficients import coefficient_table

#: Longer tables are left to --json.
MOST_SHOWN = 100


def coefficients_text(found: Mapping[str, Any]) -> str:
    """From `api.summarise`."""
    titles, rows, caption = coefficient_table(found)
    more = f"\nand {len(rows) - MOST_SHOWN:,} more; see --json" * (len(rows) > MOST_SHOWN)
    return f"\n{table(titles, rows[:MOST_SHOWN])}{more}\n{textwrap.fill(caption, 100)}"
