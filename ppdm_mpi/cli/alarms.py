"""The `ppdm dictionary` commands that one site runs on its new rows: score, evaluate and update."""

from __future__ import annotations

from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import reading_options
from ppdm_mpi.cli.options import Command, json_option, with_flags
from ppdm_mpi.cli.output import emit, percent
from ppdm_mpi.cli.regimes import site_figures, some
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.monitoring.stored import site_number
from ppdm_mpi.report.formats import table

MOST_NAMED = 5


def _site_and_file(command: Command) -> Command:
    site = click.option("--site", required=True, metavar="NAME|I", help="Whose rows they are.")
    return click.argument("folder", metavar="DIR")(click.argument("file")(site(command)))


false_alarms_option = click.option(
    "--false-alarms",
    "--false-alarm-rate",
    type=float,
    default=0.01,
    metavar="RATE",
    help="The share of normal rows that may raise an alarm (default 0.01).",
)
_adapt_option = click.option(
    "--adapt/--no-adapt", default=None, help="Use the site's adapted atoms (default: as fitted)."
)
_threads_option = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Threads (default: all cores)."
)


@click.command()
@_site_and_file
@click.option("-o", "--output", metavar="OUT.csv", help="Where the scores go (default: standard output).")
@click.option("--events", metavar="OUT.csv", help="Also write a row for each event, with what to blame.")
@click.option("--state", metavar="FILE", help="Keep here how far scoring got, and go on from there.")
@false_alarms_option
@_adapt_option
@click.option("--keep", metavar="COL", multiple=True, help="Pass this feature through too. Repeatable.")
@click.option("--all-blame", is_flag=True, help="Add each variable's blame, in nats, as a column.")
@_threads_option
@click.option("--quiet", is_flag=True, help="Print no summary.")
@reading_options
@json_option
def score(site: str, output: str | None, quiet: bool, as_json: bool, **choices: Any) -> None:
    """Give each row of FILE its density, regime, alarm and blame.

    Columns that are not features, such as times and identifiers, pass through. With - for FILE, rows come
    from standard input, and each is scored as it arrives, until SIGINT or SIGTERM.
    """
    if as_json and output is None:
        raise click.UsageError("--json needs -o, because the scores would go to standard output too")
    scored = api.score_file(site=site, output=output, **choices)
    counted = {name: dict(getattr(scored, name).most_common()) for name in ("blamed", "dead", "stuck")}
    result = {
        **site_figures(site_number(choices["folder"], site), scored.profile),
        "rows": scored.rows,
        "skipped_rows": scored.skipped,
        "alarms": scored.alarms,
        "events": scored.events,
        "false_alarms": choices["false_alarms"],
        "mean_log_density": scored.total_log_density / max(scored.rows, 1),
        **counted,
        "standing": scored.standing,
    }
    share, setting = percent(scored.alarms / max(scored.rows, 1)), 100 * choices["false_alarms"]
    text = (
        f"Alarms: {scored.alarms:,} in {some(scored.rows, 'row')}, or {share} (the setting is {setting:g}%)."
    )
    if scored.events is not None:
        text += f" They make {some(scored.events, 'event')}."
    if scored.skipped:
        text += f" An earlier run had scored {some(scored.skipped, 'more row')}."
    for title, rows in zip(("Most blamed", "Dead sensors", "Stuck sensors"), counted.values(), strict=True):
        if rows:
            text += f"\n{title}: {', '.join(f'{name} ({rows[name]:,})' for name in list(rows)[:MOST_NAMED])}."
    if scored.standing:
        text += f"\nShifts that still stand: {', '.join(scored.standing)}."
    if as_json or (output is not None and not quiet):
        emit(result, text, as_json)


@click.command()
@_site_and_file
@click.option("--label", metavar="COL", help="The column that marks faults with 1 (default: the fit's).")
@false_alarms_option
@_adapt_option
@_threads_option
@click.option("--quiet", is_flag=True, hidden=True, expose_value=False)
@reading_options
@json_option
def evaluate(site: str, as_json: bool, **choices: Any) -> None:
    """Compare a site's alarms on FILE with its labels.

    Each row counts for itself: catching one row of a fault does not count as catching the others.
    """
    found = api.evaluate_alarms(site=site, **choices)

    def decimal(key: str) -> str | None:
        return None if found[key] is None else f"{found[key]:.3f}"

    figures = [
        ["F1", decimal("f1")],
        ["false alarms", percent(found["false_alarm_rate"])],
        ["missed alarms", percent(found["missed_alarm_rate"])],
        ["AUC (ROC)", decimal("auc")],
        ["AUC (precision-recall)", decimal("average_precision")],
    ]
    delay = "" if found["median_delay"] is None else f", after a median of {found['median_delay']:g} rows"
    text = (
        f"{some(found['rows'], 'row')}, {found['faulty_rows']:,} in {some(found['faults'], 'fault')}.\n"
        f"{table(['by row', ''], figures)}\n\n"
        f"Alarms catch {some(found['faults_with_alarms'], 'fault')}, with "
        f"{some(found['false_episodes'], 'false episode')}.\n"
        f"Events catch {found['faults_caught']:,}{delay}, with {some(found['false_events'], 'false event')}."
    )
    emit(
        {"site": site_number(choices["folder"], site), "setting": choices["false_alarms"], **found},
        text,
        as_json,
    )


@click.command()
@_site_and_file
@with_flags(Terms, "seed")
@click.option("--quiet", is_flag=True, help="Print no summary.")
@reading_options
@json_option
def update(site: str, quiet: bool, as_json: bool, **choices: Any) -> None:
    """Adapt a site to its new normal rows in FILE.

    Only that site's private file changes. The old rows are not needed, and nothing is sent.
    """
    done = api.update_site(site=site, **choices)
    text = (
        f"Site {site} has learned {some(done.rows, 'new row')} as normal, of which "
        f"{percent(done.alarms_before / done.rows)} had raised an alarm. It scores with its adapted atoms."
    )
    if as_json or not quiet:
        own = site_figures(site_number(choices["folder"], site), done.profile)
        emit({**own, "rows": done.rows, "alarms_before": done.alarms_before}, text, as_json)
