"""`ppdm dictionary`: learning shared operating regimes, and monitoring with them."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import reading_options, source_options
from ppdm_mpi.cli.options import Numeric, Sectioned, json_option, run_options, with_flags
from ppdm_mpi.cli.output import emit, percent, statement, table
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.options import Number
from ppdm_mpi.protocols.dictionary import DictionarySettings

if TYPE_CHECKING:
    from ppdm_mpi.protocols.dictionary import Profile
    from ppdm_mpi.storage.dictionary import StoredDictionary

GAUSSIAN_FAMILIES = ("gaussian", "diagonal", "sparse")
MOST_FEATURES_SHOWN, MOST_SITES_SHOWN = 7, 20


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
@source_options
@run_options
@json_option
def fit(output: str, sources: Any, run: Any, as_json: bool, **settings: Any) -> None:
    """Learn a dictionary from normal rows, one file for each site.

    Every column is a feature, except dates, identifiers, and those named by --drop or --label.
    """
    strengths = {"variance": settings.pop("prior_variance"), "sparsity": settings.pop("sparsity")}
    if strengths["sparsity"] and settings["family"] != "sparse":
        raise click.UsageError("--sparsity needs --family sparse")
    if strengths["variance"] and settings["family"] not in GAUSSIAN_FAMILIES:
        raise click.UsageError("--prior-variance needs a Gaussian family")
    prior = api.Prior(**{name: strength for name, strength in strengths.items() if strength})
    fitted = api.fit_dictionary(sources, output, api.DictionarySettings(prior=prior, **settings), run)
    if 0 in fitted.profiles and (stored := fitted.stored):
        written = f"Wrote dictionary.h5 (shared) and a private file for each site to {output}."
        text = [_atoms(stored), _sites(fitted.profiles), written, statement(stored.disclosure)]
        emit(_result(stored, fitted.profiles), "\n\n".join(text), as_json)
    elif not run.quiet:
        # A verdict is its site's own, and is never sent to rank 0.
        for site, profile in list(fitted.profiles.items())[:MOST_SITES_SHOWN]:
            if profile.comparison:
                click.echo(f"site {site}: {profile.comparison}\n", nl=False, err=True)


@dictionary.command()
@click.argument("folder", metavar="DIR")
@click.argument("file")
@click.option("--site", type=click.IntRange(0), required=True, metavar="I", help="Whose density to use.")
@click.option("-o", "--output", metavar="OUT.csv", help="Where the scores go (default: standard output).")
@click.option(
    "--false-alarms",
    "--false-alarm-rate",
    type=float,
    default=0.01,
    metavar="RATE",
    help="The share of normal rows that may raise an alarm (default 0.01).",
)
@click.option("--adapt/--no-adapt", default=None, help="Use the site's adapted atoms (default: as fitted).")
@click.option("--keep", metavar="COL", multiple=True, help="Pass this feature through too. Repeatable.")
@click.option("--all-blame", is_flag=True, help="Add each variable's blame, in nats, as a column.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Threads (default: all cores).")
@click.option("--quiet", is_flag=True, help="Print no summary.")
@reading_options
@json_option
def score(site: int, output: str | None, quiet: bool, as_json: bool, **choices: Any) -> None:
    """Give each row of FILE its density, regime, alarm and blame.

    Columns that are not features, such as times and identifiers, pass through.
    """
    if as_json and output is None:
        raise click.UsageError("--json needs -o, because the scores would go to standard output too")
    scored = api.score_file(site=site, output=output, **choices)
    blamed = dict(scored.blamed.most_common())
    result = {
        **_site(site, scored.profile),
        "rows": scored.rows,
        "alarms": scored.alarms,
        "false_alarms": choices["false_alarms"],
        "mean_log_density": scored.total_log_density / max(scored.rows, 1),
        "blamed": blamed,
    }
    share, expected = percent(scored.alarms / max(scored.rows, 1)), 100 * choices["false_alarms"]
    text = f"Alarms: {scored.alarms:,} in {_some(scored.rows, 'row')}, or {share} ({expected:g}% is normal)."
    if blamed:
        text += f"\nMost blamed: {', '.join(f'{name} ({blamed[name]:,})' for name in list(blamed)[:5])}."
    if as_json or (output is not None and not quiet):
        emit(result, text, as_json)


@dictionary.command()
@click.argument("folder", metavar="DIR")
@click.argument("file")
@click.option("--site", type=click.IntRange(0), metavar="I", help="Its number (default: the next free one).")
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
    ((site, profile),) = api.join_site(**choices).profiles.items()
    text = f"{_profile(site, profile)}\n\nWrote its private file. Score its rows with --site {site}."
    emit(_site(site, profile), text, as_json)


@dictionary.command()
@click.argument("folder", metavar="DIR")
@click.option("--site", type=click.IntRange(0), metavar="I", help="Also show this site's private part.")
@json_option
def show(folder: str, site: int | None, as_json: bool) -> None:
    """Describe a dictionary's regimes, and one site's weights."""
    if site is None:
        stored = api.load_dictionary(folder)
        emit(_result(stored, {}), f"{_atoms(stored)}\n\n{statement(stored.disclosure)}", as_json)
    else:
        stored, profile = api.load_profile(folder, site)
        result = _result(stored, {site: profile})
        result["local"][0]["weights"] = profile.monitor.mixture.weights
        emit(result, f"{_atoms(stored)}\n\n{_profile(site, profile)}", as_json)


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
        _atoms(stored),
        _sites(profiles),
        f"New readings with two planted faults, at a false-alarm rate of 1%:\n{table(header, rows)}",
        f"The files are in {output}." if output else "Add -o DIR to keep the files.",
    ]
    detection = {"together": list(map(asdict, shown.together)), "alone": list(map(asdict, shown.alone))}
    emit({**_result(stored, profiles), "detection": detection}, "\n\n".join(text), as_json)


def _result(stored: StoredDictionary, profiles: dict[int, Profile]) -> dict[str, Any]:
    shared = stored.dictionary
    return {
        "sites": shared.sites,
        "rows": shared.family.columns.rows,
        "family": shared.family.name,
        "atoms": len(shared.atoms),
        "features": stored.schema.features,
        "counts": shared.counts,
        "means": shared.means,
        "steps": len(shared.history),
        "objective": shared.history[-1, 1],
        "seconds": stored.seconds,
        "disclosure": stored.disclosure,
        "local": [_site(site, profile) for site, profile in profiles.items()],
    }


def _site(site: int, profile: Profile) -> dict[str, Any]:
    found = profile.comparison
    comparison = found and {**asdict(found), "verdict": found.verdict}
    return {"site": site, "training_rows": profile.rows, "adapt": profile.adapt, "comparison": comparison}


def _atoms(stored: StoredDictionary) -> str:
    shared, features = stored.dictionary, stored.schema.features
    shown, rows = slice(MOST_FEATURES_SHOWN), shared.family.columns.rows
    lines = [
        [regime, percent(count / rows), *(f"{mean:.4g}" for mean in means[shown])]
        for regime, (count, means) in enumerate(zip(shared.counts, shared.means, strict=True))
    ]
    which = f" of the first {MOST_FEATURES_SHOWN} features" if len(features) > MOST_FEATURES_SHOWN else ""
    return (
        f"{_some(len(lines), f'{shared.family.name} atom')} from {_some(rows, 'row')} at "
        f"{_some(shared.sites, 'site')}. Their means{which}:\n"
        + table(["regime", "share", *features[shown]], lines)
    )


def _sites(profiles: dict[int, Profile]) -> str:
    lines = []
    for site, profile in list(profiles.items())[:MOST_SITES_SHOWN]:
        figures: list[str | None] = [None] * 4
        if profile.comparison:
            shared, adapted = profile.comparisons
            densities = (shared.together, adapted.together, shared.alone)
            figures = [*(f"{density:.2f}" for density in densities), profile.comparison.verdict]
        lines.append([site, f"{profile.rows:,}", *figures])
    if not any(profile.comparisons for profile in profiles.values()):
        return "No site here was compared with going alone."
    more = "\n`ppdm dictionary show DIR --site I` has the others." if len(lines) < len(profiles) else ""
    return (
        "Did collaborating pay? Mean held-out log-density at this process's sites (higher is better):\n"
        + table(["site", "rows", "together", "adapted", "alone", "better"], lines)
        + more
    )


def _profile(site: int, profile: Profile) -> str:
    weights = table(["regime", "weight"], enumerate(map(percent, profile.monitor.mixture.weights)))
    lines = [f"Site {site} has {_some(profile.rows, 'row')}. Its private weights:", weights]
    for atoms, comparison in zip(("shared", "adapted"), profile.comparisons, strict=False):
        lines.append(f"With {atoms} atoms, {comparison}.")
    return "\n".join(lines)


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
