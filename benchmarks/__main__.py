"""The entry point: runs benchmarks by name, and writes their JSON and plots."""

from __future__ import annotations

import importlib
import json
from pathlib import Path

import click

from benchmarks.harness import machine

NAMES = (
    "kernel",
    "exact",
    "pooled",
    "solvers",
    "defaults",
    "large",
    "growth",
    "predicting",
    "scaling",
    "replay",
    "dictionary",
    "alarms",
    "consensus",
    "loading",
    "accuracy",
    "tables",
    "privacy",
    "disclosure",
    "faults",
    "broker",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--out", type=Path, default=Path("benchmarks/results"), show_default=True, metavar="DIR")
@click.option("--quick", is_flag=True, help="Use small sizes, to see that everything runs.")
def main(names: tuple[str, ...], out: Path, quick: bool) -> None:
    """Run the named benchmarks, or all. PPDM_DATA names the folder of public data that some of them need."""
    out.mkdir(parents=True, exist_ok=True)
    for name in names or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        result = module.run(quick)
        record = {"format": "ppdm-benchmark", "version": 1, "quick": quick, "machine": machine()}
        (out / f"{name}.json").write_text(json.dumps(record | {"result": result}, indent=1) + "\n")
        if hasattr(module, "plot"):
            module.plot(result, out)
        click.echo("\n".join(_lines(result, name, "")))
    click.echo(f"Results are in {out}")


def _lines(value: dict, name: str, indent: str) -> list[str]:
    """A line for each level of the result, with its plain values."""
    plain = {key: item for key, item in value.items() if not isinstance(item, dict | list)}
    shown = (
        f"{key} {item:.4g}" if isinstance(item, float) else f"{key} {item}" for key, item in plain.items()
    )
    nested = (_lines(item, key, indent + "  ") for key, item in value.items() if isinstance(item, dict))
    return [f"{indent}{name}: {', '.join(shown)}", *(line for lines in nested for line in lines)]


if __name__ == "__main__":
    main()
