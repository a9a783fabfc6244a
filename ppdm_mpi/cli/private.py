"""The text of results that have noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.cli.output import statement
from ppdm_mpi.report.formats import table


def private_stats_text(found: Mapping[str, Any]) -> str:
    """From the JSON of `stats --epsilon`."""
    parts = [
        f"About {found['rows']:,} rows at {_sites(found)}, with {_guarantee(found)}.\n"
        "Every figure has noise, and ± is its standard deviation."
    ]
    if found["classes"]:
        parts.append(_counts(str(found["label"]), found["classes"], found["noise"]))
    numbers = {name: column for name, column in found["columns"].items() if "mean" in column}
    if numbers:
        levels = [f"{float(level):.0%}" for level in next(iter(numbers.values()))["quantiles"]]
        rows = [
            [
                name,
                f"{column['count']:,} ± {column['count_noise']:.0f}",
                f"{column['mean']:.6g} ± {column['noise']:.2g}",
                *(f"{value:.4g}" for value in (column["std"], *column["quantiles"].values())),
                "{:.4g} to {:.4g}".format(*column["clipped_to"]),
            ]
            for name, column in numbers.items()
        ]
        parts.append(table(["column", "count", "mean", "std", *levels, "clipped to"], rows))
    for name, column in found["columns"].items():
        if "categories" in column:
            parts.append(_counts(name, column["categories"], column["noise"]))
    return "\n\n".join([*parts, statement(found["disclosure"])])


def _counts(title: str, counts: Mapping[str, int], noise: float) -> str:
    return table([title, f"rows ± {noise:.0f}"], [(name, f"{count:,}") for name, count in counts.items()])


def _sites(found: Mapping[str, Any]) -> str:
    return f"{found['sites']:,} site{'s' * (found['sites'] > 1)}"


def _guarantee(found: Mapping[str, Any]) -> str:
    return f"ε = {found['epsilon']:g} and δ = {found['delta']:g} for each row"
