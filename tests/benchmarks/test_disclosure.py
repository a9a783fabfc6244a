"""The channels of training, `stats` and the report leak without the limits, and not with them."""

from functools import cache

import numpy as np
import pytest

from benchmarks.disclosure import column_channels, lone_rows, studies, training, trees
from benchmarks.disclosure.findings import judged
from benchmarks.disclosure.watching import Seen, run_options, watching, written
from ppdm_mpi import api
from ppdm_mpi.methods.trees import stopping


@cache
def measured(limited):
    return {row["channel"]: row for part in (training, lone_rows) for row in part.measure(limited, True)}


@pytest.mark.parametrize(
    "channel",
    [
        "normal equations",
        "travelling modules",
        "a rare class's sums",
        "linear: a flag of one row",
        "linear: a class of one row",
        "linear: two flags that share a row",
        "linear: two flags that differ in a row",
        "label check: a lone value",
        "stats: a lone value",
        "stats: a lone level",
        "the report: a class of one row",
    ],
)
def test_rows_are_recovered_only_without_the_limits(channel):
    assert measured(False)[channel]["recovered"] > 0
    assert measured(True)[channel]["recovered"] == 0


@pytest.mark.parametrize(
    "channel",
    ["normal equations", "tuning sums", "travelling modules", "fold differences", "column histograms"],
)
def test_members_stand_out_only_without_the_limits(channel):
    assert measured(False)[channel]["auc"] > 0.8
    assert measured(True)[channel]["auc"] <= 0.67


def test_under_the_limits_no_channel_gives_a_row_and_the_mean_auc_is_low():
    rows = measured(True).values()
    assert [row for row in rows if row["recovered"]] == []
    assert np.mean([row["auc"] for row in rows if row["auc"] is not None]) <= 0.62


def test_the_trees_sums_show_their_members_only_without_the_limits(monkeypatch):
    monkeypatch.setattr(stopping, "MOST_ROUNDS", 8)
    (unlimited,), (limited,) = trees.measure(False, True), trees.measure(True, True)
    assert unlimited["auc"] > 0.8
    assert limited["auc"] <= 0.67 and limited["recovered"] == 0


def test_the_histograms_of_stats_hide_their_members_and_still_give_quartiles():
    areas = []
    for seed in range(3):
        study = studies.dealt("wine", 4, seed)
        seen = Seen(study)
        with written(study) as (_, sources), watching(seen):
            columns = api.stats(sources, run_options(study, True)).columns
        areas.append(max(next(column_channels.histograms(seen)).areas.values()))
        for column, values in zip(columns.values(), np.vstack(study.sites).T, strict=False):
            for share in (0.25, 0.5, 0.75):
                low, high = np.quantile(values, [share - 0.2, share + 0.2])
                assert low <= column["quantiles"][str(share)] <= high
    assert 0.5 < np.mean(areas) <= 0.67


def test_a_guess_must_be_near_in_every_column_and_ties_count_as_chance():
    study = studies.dealt("wine", 2, 0)
    guesses = study.members[:2, :-1].copy()
    guesses[1, 0] += 0.06 * np.vstack(study.sites)[:, 0].std()
    places = np.arange(len(study.candidates))
    found = judged(study, guesses, {"perfect": -places, "blind": 0 * places})
    assert (found.recovered, found.areas) == (1, {"perfect": 1.0, "blind": 0.5})
