"""The summed figures against scikit-learn and statsmodels on the pooled predictions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

from ppdm_mpi.outcomes.predictions import Detail, Predictions, Totals
from ppdm_mpi.registry import OUTCOMES
from ppdm_mpi.study.evaluation.evaluating import evaluate_predictions
from ppdm_mpi.study.evaluation.options import Measuring
from tests.helpers import federate


def two_classes(rng, rows, shift=0.0, threshold=0.5, copies=1):
    """Predictions that are too extreme: the true slope is 0.8."""
    x = rng.normal(shift, 1.5, rows)
    y, p = (rng.random(rows) < expit(x)).astype(int), expit(x / 0.8 + 0.2)
    own = Predictions(y, (p >= threshold).astype(int), np.column_stack([1 - p, p]), ("no", "yes"), 1)
    return own if copies == 1 else in_groups(own, copies)


def three_classes(rng, rows):
    scores = 1.3 * rng.normal(size=(rows, 3))
    y = (scores + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    return Predictions(y, scores.argmax(axis=1), softmax(1.2 * scores, axis=1), ("a", "b", "c"))


def numbers(rng, rows, offset=0.0):
    x = rng.normal(size=rows)
    return Predictions(offset + x + 0.7 * rng.normal(size=rows), offset + 1.1 * x + 0.1, np.empty((rows, 0)))


def in_groups(own, copies):
    rows = np.repeat(np.arange(len(own)), copies)
    return Predictions(**vars(own.of_rows(rows)) | {"groups": rows.astype(np.uint64)})


def task_of(own):
    return "classify" if own.classes else "regress"


def summed(own, sites=3, allow_row_sharing=True):
    """`sites` is their number, or the rows at which one site's end and the next's begin."""
    parts = np.array_split(np.arange(len(own)), sites)
    return federate(
        len(parts),
        lambda fed: evaluate_predictions(
            fed, task_of(own), own.of_rows(parts[fed.site.index]), Measuring(), False
        ),
        allow_row_sharing=allow_row_sharing,
    )[0]


def alone(own):
    """Without a federation nothing is awaited, so one step finishes the coroutine."""
    with pytest.raises(StopIteration) as finished:
        OUTCOMES[task_of(own)].measure(Totals(), own, Detail.MATRIX, None).send(None)
    return finished.value.value


@settings(max_examples=6)
@given(st.integers(0, 100), st.sampled_from([0.0, -3.0]), st.sampled_from([0.5, 0.1]))
def test_two_classes(seed, shift, threshold):
    own = two_classes(np.random.default_rng(seed), 1000, shift, threshold)
    found, y, p, predicted = summed(own), own.y, own.probabilities[:, 1], own.predicted
    exact = {
        "brier": peer.brier_score_loss(y, p),
        "sensitivity": peer.recall_score(y, predicted),
        "specificity": peer.recall_score(y, predicted, pos_label=0),
        "positive_predictive_value": peer.precision_score(y, predicted),
        "negative_predictive_value": peer.precision_score(y, predicted, pos_label=0),
    }
    assert {name: found[name] for name in exact} == pytest.approx(exact, abs=1e-12)
    assert found["auc"] == pytest.approx(peer.roc_auc_score(y, p), abs=2e-4)
    assert found["average_precision"] == pytest.approx(peer.average_precision_score(y, p), abs=2e-3)

    roc, recalled, calibration = found["curves"]["yes"].values()
    flagged = p >= np.array(roc["threshold"])[:, None]
    assert roc["true_positive_rate"] == pytest.approx(flagged[:, y == 1].mean(axis=1))
    assert roc["false_positive_rate"] == pytest.approx(flagged[:, y == 0].mean(axis=1))
    assert recalled["precision"] == pytest.approx(flagged @ y / flagged.sum(axis=1))
    assert np.diff(flagged.sum(axis=1), prepend=0).min() >= 5
    area = peer.auc([0, *roc["false_positive_rate"]], [0, *roc["true_positive_rate"]])
    assert area == pytest.approx(found["auc"], abs=2e-3)

    groups = np.split(p.argsort(), np.cumsum(calibration["rows"])[:-1])
    assert calibration["observed"] == pytest.approx([y[rows].mean() for rows in groups])
    assert calibration["predicted"] == pytest.approx([p[rows].mean() for rows in groups], abs=3e-4)
    assert calibration["predicted"] == pytest.approx(
        calibration_curve(y, p, n_bins=10, strategy="quantile")[1], abs=0.01
    )


@pytest.mark.slow
def test_the_calibration_line_and_a_proportions_interval_equal_statsmodels():
    import statsmodels.api as sm

    own = two_classes(np.random.default_rng(0), 500)
    found, x = summed(own), logit(own.probabilities[:, 1])
    line = sm.Logit(own.y, sm.add_constant(x)).fit(disp=False, cov_type="HC0")
    level = sm.Logit(own.y, np.ones(500), offset=x).fit(disp=False)
    assert found["calibration_slope"] == pytest.approx(line.params[1], abs=1e-3)
    assert found["intervals"]["calibration_slope"] == pytest.approx(line.conf_int()[1], abs=1e-3)
    assert found["calibration_intercept"] == pytest.approx(level.params[0], abs=1e-3)
    hits = (own.y == own.predicted).sum()
    assert found["intervals"]["accuracy"] == pytest.approx(
        sm.stats.proportion_confint(hits, 500, method="wilson")
    )


def test_three_classes():
    own = three_classes(np.random.default_rng(0), 600)
    found, Y = summed(own), np.eye(3)[own.y]
    assert found["brier"] == pytest.approx(np.square(own.probabilities - Y).sum(axis=1).mean())
    assert found["auc"] == pytest.approx(peer.roc_auc_score(Y, own.probabilities), abs=2e-4)
    assert found["average_precision"] == pytest.approx(
        peer.average_precision_score(Y, own.probabilities), abs=2e-3
    )
    assert (list(found["curves"]), found["sensitivity"]) == (["a", "b", "c"], None)


@pytest.mark.parametrize("offset", [0.0, 1.7e9])
def test_a_number(offset):
    own = numbers(np.random.default_rng(0), 300, offset)
    found, y, p = summed(own), own.y, own.predicted
    expected = {
        "rmse": peer.root_mean_squared_error(y, p),
        "mae": peer.mean_absolute_error(y, p),
        "r2": peer.r2_score(y, p),
        "calibration_slope": np.polyfit(p - offset, y - offset, 1)[0],
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    bands = np.split(p.argsort(), np.cumsum(found["calibration"]["rows"])[:-1])
    assert found["calibration"]["observed"] == pytest.approx([y[rows].mean() for rows in bands], abs=1e-5)
    assert min(map(len, bands)) >= 5


@pytest.mark.parametrize(
    ("draw", "rows", "sites"),
    [
        (two_classes, 254, [104, 193, 209]),
        (two_classes, 2000, [1960]),
        (lambda rng, rows: two_classes(rng, rows, shift=-4.5), 1200, 3),
        (three_classes, 240, 4),
        (numbers, 240, 4),
    ],
    ids=["four sites", "one large site", "rare", "three classes", "number"],
)
def test_the_limits_hardly_move_the_figures(draw, rows, sites):
    allowed = {"auc": 0.002, "brier": 0.002, "calibration_slope": 0.03, "rmse": 0.002, "r2": 0.002}
    for seed in range(3):
        own = draw(np.random.default_rng(seed), rows)
        exact, limited = alone(own), summed(own, sites, allow_row_sharing=False)
        for name in allowed.keys() & exact.keys():
            assert 0 < abs(limited[name] - exact[name]) < allowed[name], name
            assert limited["intervals"][name] == pytest.approx(
                exact["intervals"][name], abs=5 * allowed[name]
            )
    assert summed(own, sites, allow_row_sharing=False) == limited


def test_a_nearly_perfect_model_keeps_narrow_intervals():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=150)
        p = expit(5 * (2 * y - 1) + 2.2 * rng.normal(size=150))
        own = Predictions(y, 1 * (p > 0.5), np.column_stack([1 - p, p]), ("a", "b"), 1)
        found = summed(own, 3, allow_row_sharing=False)["intervals"]
        assert found["auc"][0] > 0.9 and found["brier"][1] < 0.1 and "calibration_slope" not in found


def test_what_the_rows_cannot_tell_is_none():
    p, y = np.linspace(0, 1, 20), np.arange(20) // 10
    perfect = summed(Predictions(y, y, np.column_stack([1 - p, p]), ("a", "b"), 1))
    assert (perfect["auc"], perfect["calibration_slope"]) == (1, None)
    assert 0.6 < perfect["intervals"]["auc"][0] < 0.9
    single = summed(Predictions(0 * y, y, np.column_stack([1 - p, p]), ("a", "b"), 1))
    assert (single["auc"], single["sensitivity"], single["specificity"], single["curves"]) == (
        None,
        None,
        0.5,
        {},
    )
    constant = summed(Predictions(np.full(20, 0.1), np.full(20, 0.1), np.empty((20, 0))))
    assert (constant["rmse"], constant["r2"], constant["calibration_slope"]) == (0, None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, rows: two_classes(rng, 3 * rows, shift=-3, threshold=0.1),
        lambda rng, rows: two_classes(rng, rows, copies=3),
        three_classes,
        numbers,
    ],
    ids=["rare", "groups", "three classes", "number"],
)
def test_95_per_cent_intervals_cover_the_truth(draw):
    rng = np.random.default_rng(1)
    truth, samples = alone(draw(rng, 300_000)), [alone(draw(rng, 300)) for _ in range(600)]
    coverage = {
        name: np.mean([low <= truth[name] <= high for low, high in (s["intervals"][name] for s in samples)])
        for name in truth["intervals"]
    }
    print({name: round(float(share), 3) for name, share in coverage.items()})
    assert len(coverage) >= 5
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage
