"""`ppdm train`."""

from __future__ import annotations

from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.model import per_site_option, summary
from ppdm_mpi.cli.options import Positive, json_option, run_options
from ppdm_mpi.cli.output import emit, statement
from ppdm_mpi.protocols.supervised.settings import CHOICES, Settings


def choice(name: str, help: str) -> Any:
    """A flag for one of the settings that have a fixed set of values."""
    default = getattr(Settings, name)
    values = click.Choice([value for value in CHOICES[name] if value])
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, type=values, default=default, help=f"{help} (default: {default or 'none'}).")


@click.command()
@click.option("-o", "--output", required=True, metavar="MODEL.h5", help="The model file to write.")
@choice("method", "A committee of the sites' modules, or ridge regression on their summed statistics")
@choice("modules", "Modules on the shared synthetic basis, or the paper's, whose centres are the rows")
@choice("combiner", "How the modules are joined")
@click.option("--allow-row-sharing", is_flag=True, help="Permit settings that give training rows away.")
@click.option(
    "--keep-modules", is_flag=True, help="Store each site's module, which may betray a small site's rows."
)
@click.option("--sigma", type=Positive(), metavar="S", help="The kernel's width (default: tuned).")
@click.option("--ridge", type=Positive(), metavar="GAMMA", help="The penalty γ (default: tuned).")
@click.option(
    "--meta-ridge", type=Positive(), metavar="LAMBDA", help="The meta network's λ (default: tuned)."
)
@click.option(
    "--basis-size", type=click.IntRange(1), metavar="M", help="Landmarks (default: from the row count)."
)
@click.option("--basis", metavar="DIR", help="Draw the landmarks from this dictionary.")
@choice("class_weight", "With balanced, every class counts equally")
@choice("scaling", "Scale each feature to deviation 1, all by one factor, or whichever validates better")
@choice("divisor", "Divide a module's own hits by the federation's rows of the class, or of all classes")
@choice("precision", "Use float32 where a check finds it accurate enough, or always float64")
@per_site_option
@source_options
@run_options
@json_option
def train(sources: Any, run: Any, output: str, basis: str | None, as_json: bool, **settings: Any) -> None:
    """Train one classifier on all sites' rows.

    FILES is one file for each site, in site order.
    """
    model = api.train(sources, output, Settings(**settings), run, basis)
    if model:
        found = api.summarise(model)
        written = f"Wrote {output} after {sum(model.seconds.values()):.1f} s."
        emit(found, "\n\n".join([summary(found), statement(model.disclosure), written]), as_json)
