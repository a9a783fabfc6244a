"""Reading times and events, common intervals, and concordance."""

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.outcomes.predictions import Predictions, Totals
from ppdm_mpi.outcomes.survival.concordance import measure_concordance, pair_counts
from ppdm_mpi.outcomes.survival.intervals import agree_on_intervals
from tests.cohorts import SURVIVAL, cohort, estimates, write_sites
from tests.helpers import federate


def follow_up(frame):
    return np.where(frame.died, frame.days, -frame.days)


def naive_pairs(frame, risks):
    """(n, n): whether the first row's event is known to come first, and whether its risk is higher."""
    t, died = frame.days.to_numpy(), frame.died.to_numpy() == 1
    first = died[:, None] & ((t[:, None] < t) | ((t[:, None] == t) & ~died))
    return first, first * np.sign(risks[:, None] - risks)


def test_pairs_are_counted_as_by_comparing_all():
    frame = cohort(150)
    risks = frame.age.to_numpy().round(-1)
    assert ((frame.days == 0) & (frame.died == 0)).any()
    for found, pairs in zip(pair_counts(follow_up(frame), risks), naive_pairs(frame, risks), strict=True):
        np.testing.assert_array_equal(found, pairs.sum(axis=0) + pairs.sum(axis=1))


def test_concordance_is_within_sites_and_a_lone_event_has_no_part_in_it():
    sites = [rows for _, rows in cohort(150).groupby("hospital")]
    sites[2] = sites[2].assign(died=np.arange(50) == sites[2].days.argmin())

    async def program(fed):
        rows = sites[fed.site.index]
        own = Predictions(follow_up(rows), rows.age.to_numpy(), np.empty((50, 0)))
        return await measure_concordance(Totals.of(fed, own), own)

    for lifted, counted in ((False, sites[:2]), (True, sites)):
        found = federate(3, program, allow_row_sharing=lifted)[0]
        pairs, net = np.sum([np.sum(naive_pairs(s, s.age.to_numpy()), axis=(1, 2)) for s in counted], axis=0)
        assert found["concordance"] == pytest.approx((1 + net / pairs) / 2)
        assert (found["rows"], found["events"]) == (150, sum(s.died.sum() for s in counted))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("shape", [np.sqrt, np.square, lambda t: t + 1000, lambda t: t + 500 * (t > 10)])
def test_every_interval_has_enough_events_outside_every_site(shape, count):
    frame = cohort().assign(days=lambda f: shape(f.days + np.linspace(0.01, 0.97, len(f))))
    frame["group"] = (frame.sex == "m") * (count - 1)

    async def program(fed):
        rows = frame[frame.hospital == fed.site.index]
        return await agree_on_intervals(fed, follow_up(rows), rows.group.to_numpy(), count)

    ends = federate(3, program)[0]
    dead = frame[frame.died == 1]
    cells = pd.crosstab([np.searchsorted(ends, dead.days), dead.group], dead.hospital).to_numpy()
    outside = cells.sum(axis=1, keepdims=True) - cells
    assert ((outside == 0) | (outside >= 5)).all() and len(ends) >= 8 // count
    assert not np.isin(ends, dead.days).any()


def train(ppdm, folder, frame, *flags, check=True):
    files = write_sites(folder, frame, "age", "died", "days")
    return ppdm("train", *files, *flags, "-o", folder / "m.h5", "--json", check=check)


def test_any_coding_of_the_event_gives_the_same_model(ppdm, tmp_path):
    frame, fits = cohort(120), []
    for values, flags in ([1, 2], []), ([False, True], []), (["living", "dead"], ["--positive", "Dead"]):
        coded = frame.assign(died=np.array(values)[frame.died])
        found = train(ppdm, tmp_path, coded, *SURVIVAL, *flags).json
        assert (found["event"], found["events"]) == (str(values[1]), frame.died.sum())
        fits.append(estimates(found["coefficients"]))
    np.testing.assert_allclose(fits, [fits[0]] * 3)
    assert fits[0][0, 0] > 0


def test_rows_without_a_time_are_left_out_aloud(ppdm, tmp_path):
    done = train(ppdm, tmp_path, cohort(120).assign(days=lambda f: f.days.where(f.index > 0)), *SURVIVAL)
    assert done.json["rows"] == 119 and "line 2: 1 row without a value in 'days' left out" in done.stderr


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"days": lambda f: f.days.where(f.index > 0, -3)}, SURVIVAL, "line 2: column 'days' holds -3"),
        ({"days": lambda f: f.days.where(f.index > 0, np.inf)}, SURVIVAL, "must be finite"),
        ({"days": "2020-01-01"}, SURVIVAL, "column 'days' holds '2020-01-01'"),
        ({"died": 0}, SURVIVAL, "there are no events"),
        ({"died": "alive"}, SURVIVAL, "there are no events"),
        ({"died": lambda f: 1 + (f.index < 2)}, SURVIVAL, "too few rows have the event '2'"),
        ({"died": lambda f: f.index % 3}, SURVIVAL, "needs two values"),
        ({"died": lambda f: f.died.where(f.index > 0, 2)}, SURVIVAL, "line 2: the label 'died' holds"),
        ({"died": lambda f: f.died + (f.hospital == 1)}, SURVIVAL, "needs two values"),
        ({"died": lambda f: np.where(f.died, "dead", "living")}, SURVIVAL, "name the event with --positive"),
        ({}, (*SURVIVAL, "--positive", 7), "--positive must be '0' or '1'"),
        ({}, SURVIVAL[:2], "need each other"),
        ({}, SURVIVAL[2:], "need each other"),
        ({}, (*SURVIVAL, "--time", "day"), "did you mean 'days'"),
        ({}, (*SURVIVAL, "--time", "died"), "is the --time"),
        ({}, (*SURVIVAL, "--method", "pooled"), "--method pooled cannot fit --task survival"),
        ({}, (*SURVIVAL, "--epsilon", 1), "--task survival cannot be used with --epsilon"),
        ({}, ("--task", "count", "--label", "age"), "needs whole numbers from 0 up"),
    ],
)
def test_what_cannot_be_an_outcome_is_refused(change, flags, words, ppdm, tmp_path):
    done = train(ppdm, tmp_path, cohort(120).assign(**change), *flags, check=False)
    assert done.returncode == 2 and words in done.stderr, done.stderr


def test_a_split_deals_the_events_evenly(ppdm, tmp_path):
    frame = cohort(200)
    frame.to_csv(tmp_path / "all.csv", index=False)
    ppdm("split", tmp_path / "all.csv", "--sites", 2, "--test-fraction", 0.25, *SURVIVAL, "-o", tmp_path)
    assert abs(pd.read_csv(tmp_path / "test.csv").died.sum() - frame.died.sum() / 4) <= 1


def test_a_lone_event_beside_one_site_with_events_sits_out(ppdm, tmp_path):
    frame = cohort(120).assign(died=lambda f: np.where(f.hospital == f.hospital[1], f.died, 0))
    frame.loc[frame.hospital.ne(frame.hospital[1]).argmax(), "died"] = 1
    done = train(ppdm, tmp_path, frame, *SURVIVAL)
    assert done.json["events"] == frame.died.sum() - 1 and "1 row with the label '1' sit out" in done.stderr
