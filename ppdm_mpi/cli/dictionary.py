"""`ppdm dictionary`: learning shared operating regimes, and monitoring with them."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.alarms import evaluate, score, update
from ppdm_mpi.cli.columns import dictionary_source_options, reading_options
from ppdm_mpi.cli.options import Numeric, Sectioned, json_option, run_options, with_flags
from ppdm_mpi.cli.output import emit, percent, statement
from ppdm_mpi.cli.regimes import (
    MOST_SITES_SHOWN,
    atoms_text,
    fit_figures,
    site_figures,
    site_text,
    verdicts_text,
)
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.monitoring.protocol import DictionarySettings
from ppdm_mpi.monitoring.stored import site_number
from ppdm_mpi.options import Number
from ppdm_mpi.report.formats import table

GAUSSIAN_FAMILIES = ("gaussian", "diagonal", "sparse")


@click.group()
def dictionary() -> None:
    """Learn a fleet's operating regimes, and raise alarms.

    The sites share a dictionary of atoms, one for each regime. Each keeps its own weights for them.
    """


@dictionary.command(cls=Sectioned)
@click.option("-o", "--output", required=True, metavar="DIR", help="Folder for the shared and private files.")
@with_flags(DictionarySettings)
@click.option(
    "--prior-variance",
    type=Numeric(Number()),
    metavar="SHARE",
    help="A Gaussian atom's prior variance, as a share of the column's (default 0.1).",
)
@click.option(
    "--sparsity",
    type=Numeric(Number()),
    metavar="RHO",
    help="The sparse family's penalty on precisions (default 2).",
)
@dictionary_source_options
@run_options
@json_option
def fit(output: str, sources: Any, run: Any, as_json: bool, **settings: Any) -> None:
    """Learn a dictionary from normal rows, one file for each site.

    Every column is a feature, except dates, identifiers, counters, and those named by --drop or --label.
    For sensor readings in time order, add --time COL or --ordered.
    """
    strengths = {"variance": settings.pop("prior_variance"), "sparsity": settings.pop("sparsity")}
    if strengths["sparsity"] and settings["family"] != "sparse":
        raise click.UsageError("--sparsity needs --family sparse")
    if strengths["variance"] and settings["family"] not in GAUSSIAN_FAMILIES:
        raise click.UsageError("--prior-variance needs a Gaussian family")
    prior = api.Prior(**{name: strength for name, strength in strengths.items() if strength})
    fitted = api.fit_dictionary(sources, output, api.DictionarySettings(prior=prior, **settings), run)
    if (0 in fitted.profiles or run.broker) and (stored := fitted.stored):
        written = f"Wrote dictionary.h5 (shared) and a private file for each site here to {output}."
        text = [atoms_text(stored), verdicts_text(fitted.profiles), written, statement(stored.disclosure)]
        emit(fit_figures(stored, fitted.profiles), "\n\n".join(text), as_json)
    elif not run.quiet:
        # A verdict is its site's own, and is never sent to rank 0.
        for site, profile in list(fitted.profiles.items())[:MOST_SITES_SHOWN]:
            if profile.comparison:
                click.echo(f"site {profile.name or site}: {profile.comparison}\n", nl=False, err=True)


@dictionary.command()
@click.argument("folder", metavar="DIR")
@click.argument("file")
@click.option("--site", metavar="NAME|I", help="Its name or number (default: the next free number).")
@click.option("--overwrite", is_flag=True, help="Replace the private file that this site already has.")
@with_flags(DictionarySettings, "adapt", "compare")
@with_flags(Terms, "seed")
@click.option("--quiet", is_flag=True, help="Show no progress. Warnings still appear.")
@reading_options
@json_option
def join(as_json: bool, **choices: Any) -> None:
    """Fit a new site's weights to its normal rows in FILE.

    The site needs only DIR/dictionary.h5, which stays as it is. Nothing is sent.
    """
    joined = api.join_site(**choices)
    ((site, profile),) = joined.profiles.items()
    assert joined.stored
    done = f"Wrote its private file. Score its rows with --site {shlex.quote(profile.name or str(site))}."
    emit(site_figures(site, profile), f"{site_text(joined.stored, site, profile)}\n\n{done}", as_json)


@dictionary.command()
@click.argument("folder", metavar="DIR")
@click.option("--site", metavar="NAME|I", help="Also show this site's private part.")
@json_option
def show(folder: str, site: str | None, as_json: bool) -> None:
    """Describe a dictionary's regimes, and one site's weights."""
    if site is None:
        stored = api.load_dictionary(folder)
        emit(fit_figures(stored, {}), f"{atoms_text(stored)}\n\n{statement(stored.disclosure)}", as_json)
    else:
        number = site_number(folder, site)
        stored, profile = api.load_profile(folder, number)
        result = fit_figures(stored, {number: profile})
        result["local"][0]["weights"] = profile.monitor.mixture.weights
        emit(result, f"{atoms_text(stored)}\n\n{site_text(stored, number, profile)}", as_json)


@dictionary.command()
@click.option("-o", "--output", metavar="DIR", help="Keep the files in this new folder.")
@with_flags(Terms, "seed")
@json_option
def demo(output: str | None, seed: int, as_json: bool) -> None:
    """Monitor a made-up fleet of six pumps with planted faults."""
    shown = api.demonstrate_fleet(output, seed)
    stored, profiles = shown.fitted.stored, shown.fitted.profiles
    assert stored
    rows = [
        [site, *map(percent, (*asdict(together).values(), alone.false_alarms, alone.caught))]
        for site, (together, alone) in enumerate(zip(shown.together, shown.alone, strict=True))
    ]
    header = ["site", "false alarms", "faults caught", "rightly blamed", "alone: false alarms", "caught"]
    text = [
        "Six made-up pumps learn their regimes together, without pooling their readings.",
        atoms_text(stored),
        verdicts_text(profiles),
        f"New readings with two planted faults, at a false-alarm rate of 1%:\n{table(header, rows)}",
        f"The files are in {output}." if output else "Add -o DIR to keep the files.",
    ]
    detection = {"together": list(map(asdict, shown.together)), "alone": list(map(asdict, shown.alone))}
    emit({**fit_figures(stored, profiles), "detection": detection}, "\n\n".join(text), as_json)


for command in (score, evaluate, update):
    dictionary.add_command(command)
