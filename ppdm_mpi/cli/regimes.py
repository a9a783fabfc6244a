"""A dictionary and its sites, as text and as JSON."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ppdm_mpi.cli.output import percent
from ppdm_mpi.report.formats import table

if TYPE_CHECKING:
    from ppdm_mpi.monitoring.protocol import Profile
    from ppdm_mpi.monitoring.stored import StoredDictionary

MOST_FEATURES_SHOWN, MOST_FEATURES_NAMED, MOST_SITES_SHOWN = 7, 200, 20


def fit_figures(stored: StoredDictionary, profiles: dict[int, Profile]) -> dict[str, Any]:
    shared = stored.dictionary
    return {
        "sites": shared.sites,
        "rows": shared.family.columns.rows,
        "family": shared.family.name,
        "atoms": len(shared.atoms),
        "features": stored.schema.features,
        "ordered": shared.ordered,
        "time": stored.time,
        "counts": shared.counts,
        "means": shared.means,
        "steps": len(shared.history),
        "objective": shared.history[-1, 1],
        "seconds": stored.seconds,
        "disclosure": stored.disclosure,
        "local": [
            {**site_figures(site, profile), "drifting": _drifting(stored, profile)}
            for site, profile in profiles.items()
        ],
    }


def site_figures(site: int, profile: Profile) -> dict[str, Any]:
    found = profile.comparison
    comparison = found and {**asdict(found), "verdict": found.verdict}
    return {
        "site": site,
        "name": profile.name,
        "training_rows": profile.rows,
        "adapt": profile.adapt,
        "comparison": comparison,
    }


def atoms_text(stored: StoredDictionary) -> str:
    shared, features = stored.dictionary, stored.schema.features
    shown, rows = slice(MOST_FEATURES_SHOWN), shared.family.columns.rows
    lines = [
        [regime, percent(count / rows), *(f"{mean:.4g}" for mean in means[shown])]
        for regime, (count, means) in enumerate(zip(shared.counts, shared.means, strict=True))
    ]
    which = f" of the first {MOST_FEATURES_SHOWN} features" if len(features) > MOST_FEATURES_SHOWN else ""
    named = ", ".join(features[:MOST_FEATURES_NAMED]) + ", ..." * (len(features) > MOST_FEATURES_NAMED)
    every = textwrap.fill(
        f"All {len(features):,} features: {named}.", 100, break_long_words=False, break_on_hyphens=False
    )
    return (
        f"{some(len(lines), f'{shared.family.name} atom')} from {some(rows, 'row')} at "
        f"{some(shared.sites, 'site')}. Their means{which}:\n"
        + table(["regime", "share", *features[shown]], lines)
        + f"\n{every}" * bool(which)
    )


def verdicts_text(profiles: dict[int, Profile]) -> str:
    lines = []
    for site, profile in list(profiles.items())[:MOST_SITES_SHOWN]:
        figures: list[str | None] = [None] * 4
        if profile.comparison:
            shared, adapted = profile.comparisons
            densities = (shared.together, adapted.together, shared.alone)
            figures = [*(f"{density:.2f}" for density in densities), profile.comparison.verdict]
        lines.append([profile.name or site, f"{profile.rows:,}", *figures])
    if not any(profile.comparisons for profile in profiles.values()):
        return "No site here was compared with going alone."
    more = "\n`ppdm dictionary show DIR --site I` has the others." if len(lines) < len(profiles) else ""
    ordered = any(profile.monitor.ordered for profile in profiles.values())
    measure = "log-density of later rows" if ordered else "held-out log-density"
    return (
        f"Did collaborating pay? Mean {measure} at this process's sites (higher is better):\n"
        + table(["site", "rows", "together", "adapted", "alone", "better"], lines)
        + more
    )


def site_text(stored: StoredDictionary, site: int, profile: Profile) -> str:
    weights = table(["regime", "weight"], enumerate(map(percent, profile.monitor.mixture.weights)))
    lines = [f"Site {profile.name or site} has {some(profile.rows, 'row')}. Its private weights:", weights]
    for atoms, comparison in zip(("shared", "adapted"), profile.comparisons, strict=False):
        lines.append(f"With {atoms} atoms, {comparison}.")
    if drifting := _drifting(stored, profile):
        lines.append(f"These columns drift, and are watched mainly for jumps: {', '.join(drifting)}.")
    return "\n".join(lines)


def _drifting(stored: StoredDictionary, profile: Profile) -> list[str]:
    habits = profile.monitor.habits
    return [name for j, name in enumerate(stored.schema.features) if habits and habits.drift[j]]


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
