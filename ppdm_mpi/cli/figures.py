"""The figures of `evaluate` and `validate` as text."""

from __future__ import annotations

import textwrap

from ppdm_mpi.cli.output import percent, shared
from ppdm_mpi.report.figures import (
    Breakdown,
    Figures,
    by_site,
    by_subgroup,
    decision_text,
    measures_of,
    merged_text,
    within_sites,
)
from ppdm_mpi.report.formats import table

#: Larger matrices are left to --json.
MOST_SHOWN = 30


def figures_text(found: Figures) -> str:
    sites, subgroups = by_site(found), by_subgroup(found)
    texts = [_within_sites(found), _breakdown(sites), _breakdown(subgroups) if subgroups.parts else ""]
    texts += ["\n".join(dict.fromkeys(sites.notes + subgroups.notes)), _overall(found)]
    if found["classes"]:
        texts += [_classes(found), _modules(found)]
    if found["sites"] > 1:
        texts.append(shared(found["shared"], "--json"))
    return "\n\n".join(filter(None, texts))


def _within_sites(found: Figures) -> str:
    if not (measures := within_sites(found)):
        return ""
    return (
        f"{measures[0].text(found)}, the mean of the sites' own by "
        "their rows.\nThe figures on all rows also reflect how the sites differ."
    )


def _overall(found: Figures) -> str:
    rows = [
        [each.title, each.value(found), each.interval(found)]
        for each in measures_of(found).values()
        if each.value(found)
    ]
    text = table([f"on all {found['rows']:,} rows", "estimate", "95% interval"], rows)
    return "\n".join(filter(None, [text, decision_text(found)]))


def _breakdown(breakdown: Breakdown) -> str:
    first, *others = breakdown.measures
    rows = [
        [
            name,
            part.get("rows"),
            first.value(part),
            first.interval(part),
            *(each.value(part) for each in others),
        ]
        for name, part in breakdown.rows
    ]
    return table(
        [breakdown.title, "rows", first.column, "95% interval", *(each.column for each in others)], rows
    )


def _classes(found: Figures) -> str:
    wide = len(found["classes"]) > MOST_SHOWN
    areas = {
        name: measures_of(found)["auc"].value({"auc": area}) for name, area in found["class_auc"].items()
    }
    rows = [
        [name, percent(found["recall"][name]), areas[name], *([] if wide else counts)]
        for name, counts in zip(found["classes"], found["confusion"], strict=True)
    ]
    text = table(
        ["true class", "recall", "AUC", *(f"as {name}" for name in found["classes"] if not wide)], rows
    )
    if unknown := found["unknown_labels"]:
        text += f"\n{unknown:,} rows have a label that the model does not know, and count as errors."
    return "\n".join(filter(None, [text, textwrap.fill(merged_text(found.get("merged", ())), 100)]))


def _modules(found: Figures) -> str:
    if "module_accuracy" not in found:
        return ""
    rows = [[site, percent(accuracy)] for site, accuracy in enumerate(found["module_accuracy"])]
    return "Each site's module alone, on all these rows\n" + table(["module", "accuracy"], rows)
