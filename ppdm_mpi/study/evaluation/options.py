"""What a user can ask of `evaluate` and `validate`."""

from __future__ import annotations

from dataclasses import dataclass

from ppdm_mpi.options import Text, option
from ppdm_mpi.outcomes.decision import Decision


@dataclass(frozen=True)
class Measuring(Decision):
    section = "Figures"

    by: str | None = option(
        None, "Also give the figures of each value of this column, or of its quartiles", Text(), "COL"
    )
