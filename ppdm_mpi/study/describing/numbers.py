"""The figures of columns of numbers, as JSON values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.outcomes.confusion import number_or_none
from ppdm_mpi.study.describing.quantiles import column_quantiles, exact_quantiles

SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)
WITHHELD: Mapping[str, Any] = {"mean": None, "std": None, "quantiles": dict.fromkeys(map(str, SHARES))}


async def describe_numbers(
    fed: Federation, X: Floats, moments: Moments, for_table: bool
) -> list[dict[str, Any]]:
    """Each column's `mean`, `std` and `quantiles`. A table has sample deviations and finer quartiles."""
    if fed.limited:
        quantiles = await column_quantiles(fed, X, moments, SHARES, for_table)
    else:
        quantiles = await exact_quantiles(fed, X, moments, SHARES)
    with np.errstate(divide="ignore", invalid="ignore"):
        deviations = moments.std * np.sqrt(moments.count / (moments.count - for_table))
    return [
        {
            "mean": number_or_none(mean),
            "std": number_or_none(deviation),
            "quantiles": dict(zip(map(str, SHARES), map(number_or_none, cuts), strict=True)),
        }
        for mean, deviation, cuts in zip(moments.mean, deviations, quantiles, strict=True)
    ]


def is_flag(column: Mapping[str, Any]) -> bool:
    """Whether the mean and the sample deviation are those of a column of zeros and ones."""
    n, mean, deviation = column["count"], column.get("mean"), column.get("std")
    if mean is None or not deviation:
        return False
    return math.isclose(deviation**2 * (n - 1), n * mean * (1 - mean)) and math.isclose(
        n * mean, round(n * mean)
    )
