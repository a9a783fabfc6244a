"""The figure that training prints must hold on new rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

from ppdm_mpi.data.options import ROWS
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.methods.kernel import learner
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.outcomes.assessment import clustered_square
from ppdm_mpi.outcomes.classes.outcome import CLASSES
from ppdm_mpi.outcomes.number.outcome import NUMBER
from ppdm_mpi.outcomes.predictions import Predictions
from ppdm_mpi.outcomes.targets import Classes, Number
from ppdm_mpi.study.folds import deal_rows
from tests.classifiers import EXACT, GAUSSIAN, blobs, curved, dealt, error
from tests.classifiers import train as train_unassessed
from tests.helpers import federate

POOLED = {"method": "pooled"}
train = partial(train_unassessed, assess=True)


def thirds(*arrays):
    return [[array[site::3] for array in arrays] for site in range(3)]


@pytest.mark.parametrize("chosen", [{}, POOLED, GAUSSIAN | POOLED | {"sigma": 5}])
def test_coin_flips_get_about_half_wrong(chosen):
    found = train(thirds(*blobs(400, 15, classes=2, spread=0)), basis_size=60, **chosen).assessment
    assert found.rows == 400 and 0.43 < found.error < 0.57


def test_a_large_gaussian_run_of_many_features_fits_once_and_is_not_flattered(monkeypatch):
    monkeypatch.setattr("ppdm_mpi.study.census.LARGE_ROWS", 100)
    sites, chosen = thirds(*blobs(1000, 60, classes=2, spread=0)), {"sigma": 8, "ridge": 1e-2, **POOLED}
    found = train(sites, basis_size=10, **chosen).assessment
    assert found.method == "leave-one-out" and found.rows == pytest.approx(200, abs=40)
    assert found.interval[0] < 0.5 < found.interval[1]


@pytest.mark.parametrize("chosen", [{}, POOLED, EXACT | {"sigma": 0.5, "ridge": 1e-4}])
def test_rows_doubled_at_other_sites_do_not_flatter(chosen):
    X, y = curved(2200, noise=1.5)
    doubled = np.tile(np.arange(200), 2)
    trained = train(thirds(X[doubled], y[doubled]), basis_size=100, **chosen | {"allow_row_sharing": True})
    (low, high), tested = trained.assessment.interval, error(trained, X[200:], y[200:])
    assert low < tested < high and high - low > 0.11
    assert tested < 0.4 or "sigma" in chosen


@pytest.mark.parametrize("chosen", [POOLED, GAUSSIAN | POOLED])
@pytest.mark.slow
def test_a_group_is_left_out_together(chosen):
    (X, y), visits = blobs(60, classes=2, spread=0), np.repeat(np.arange(60), 4)
    sites = thirds(X[visits] + 0.01 * np.random.default_rng(1).normal(size=(240, 4)), y[visits])
    grouped = train(sites, groups=[part[0] for part in thirds(visits)], basis_size=80, **chosen).assessment
    assert grouped.interval[0] < 0.5 < grouped.interval[1] and np.ptp(grouped.interval) > 0.14


@pytest.mark.parametrize("chosen", [POOLED, GAUSSIAN | POOLED | {"sigma": 2}])
def test_a_rows_label_has_no_part_in_its_own_score(monkeypatch, chosen):
    scores, calibrated = [], learner.KernelLearner.calibrated

    def watched(self, predictor, left_out):
        scores.append(left_out.outputs[0])
        return calibrated(self, predictor, left_out)

    monkeypatch.setattr(learner.KernelLearner, "calibrated", watched)
    X, y = curved(100, "regress")
    # Swapping two labels of one fold leaves the label's mean and deviation, and the folds, as they were.
    keys = np.r_[0, np.arange(99)]
    for labels in (y, np.r_[y[1], y[0], y[2:]]):
        train([(X, labels)], groups=[keys], task="regress", basis_size=10, **chosen)
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-9)


def folds_of(sites, groups=None, accepted=(), **terms):
    def program(fed):
        X, y = sites[fed.site.index]
        keys = groups and groups[fed.site.index]
        data = replace(SiteData.of_arrays(X, y, 3, keys), accepted=accepted)
        return deal_rows(fed, data, Scaler(np.zeros(4), np.ones(4)))

    return [folds for folds, _ in federate(len(sites), program, **terms)]


def test_copies_share_a_fold_at_any_site_and_every_fold_has_min_rows():
    X, y = blobs(40)
    X[::3, 1] = np.nan
    first, second = folds_of([(X, y), (X[::-1], y[::-1])], accepted=[ROWS], min_rows=15)
    assert (first.index == second.index[::-1]).all() and first.counts.sum(axis=1).min() >= 15
    np.testing.assert_array_equal(first.counts.ravel(), 2 * np.bincount(3 * first.index + y))


def test_a_scarce_class_s_folds_follow_from_a_secret_and_a_common_one_s_from_the_row():
    X, y = blobs(1200, classes=2)
    y[::20] = 2
    whole, less_one = (folds_of([(X[start:600], y[start:600]), (X[600:], y[600:])])[0] for start in (0, 1))
    moved = whole.index[1:] != less_one.index
    assert moved[y[1:600] == 2].mean() > 0.5 and not moved[y[1:600] != 2].any()


def test_copies_that_were_dealt_at_random_share_a_fold_in_a_small_table():
    X, y = blobs(60)
    rows = np.split(np.random.default_rng(0).permutation(120) % 60, 4)
    index = np.concatenate([each.index for each in folds_of([(X[own], y[own]) for own in rows])])
    assert len(set(zip(np.concatenate(rows), index, strict=True))) == 60


def test_too_few_groups_are_refused():
    with pytest.raises(FederationError, match="too few groups"):
        folds_of([blobs(100)], [np.arange(100, dtype=np.uint64) % 2])


@pytest.mark.parametrize(("spread", "tolerance"), [(False, 1e-9), (True, 0.3)])
def test_clustered_squares_are_exact_within_sites_and_close_across_them(spread, tolerance):
    keys = np.repeat(np.arange(900, dtype=np.uint64), 3)
    values = np.random.default_rng(0).normal(size=900)[keys]
    parts = thirds(keys, values) if spread else list(zip(np.split(keys, 3), np.split(values, 3), strict=True))
    found = federate(3, lambda fed: clustered_square(fed, *parts[fed.site.index]))[0]
    assert found == pytest.approx(3 * values @ values, rel=tolerance)


def test_figures_equal_scikit_learns_on_the_pooled_rows():
    rng, keys = np.random.default_rng(0), np.arange(600, dtype=np.uint64)
    p, number = rng.random(600), 5 + 2 * rng.normal(size=600)
    y, outputs = (rng.random(600) < p).astype(int), ((number - 4) / 3 + 0.3 * rng.normal(size=600))[:, None]
    classes, numbers = thirds(y, (p > 0.5) * 1, np.c_[1 - p, p], keys), thirds(number, outputs, keys)

    def of_classes(fed):
        *own, keys = classes[fed.site.index]
        return CLASSES.assess(fed, Classes(np.ones(2)), Predictions(*own, ("a", "b"), 1, keys), "held-out")

    def of_numbers(fed):
        y, outputs, keys = numbers[fed.site.index]
        own = Predictions(y, 4 + 3 * outputs[:, 0], outputs[:, :0], groups=keys)
        return NUMBER.assess(fed, Number(4, 3), own, "held-out")

    found = federate(3, of_classes, allow_row_sharing=True)[0]
    assert (found.error, found.figures["auc"]) == pytest.approx(
        (np.mean((p > 0.5) != y), roc_auc_score(y, p)), abs=1e-3
    )
    found = federate(3, of_numbers)[0]
    predicted = 4 + 3 * outputs[:, 0]
    wanted = [
        np.sqrt(np.square(predicted - number).mean()),
        mean_absolute_error(number, predicted),
        r2_score(number, predicted),
    ]
    assert [found.figures[name] for name in ("rmse", "mae", "r2")] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.slow
def test_intervals_cover_the_error_on_new_rows():
    covered = 0
    for seed in range(20):
        X, y = curved(4300, noise=1, seed=seed)
        trained = train(dealt(X[:300], y[:300], 2, "iid"), {"seed": seed}, basis_size=30)
        low, high = trained.assessment.interval
        covered += low < error(trained, X[300:], y[300:]) < high
    assert covered >= 16
