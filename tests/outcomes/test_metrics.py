import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as peer

from ppdm_mpi.numerics import calibration
from ppdm_mpi.outcomes import confusion


def scored(rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return rng.normal(size=(rows, classes)) + np.eye(classes)[y], y


@given(st.integers(2, 6), st.sampled_from([0.3, 1, 4]), st.integers(0, 100))
def test_measures_equal_scikit_learn(classes, inverse_temperature, seed):
    scores, y = scored(301, classes, seed)
    p, predicted, names = (
        softmax(inverse_temperature * scores, axis=1),
        scores.argmax(axis=1),
        list("abcdef"[:classes]),
    )
    found = confusion.measures(confusion.confusion(y, predicted, classes), names)
    assert found["confusion"] == peer.confusion_matrix(y, predicted).tolist()
    assert found["accuracy"] == pytest.approx(peer.accuracy_score(y, predicted))
    assert found["balanced_accuracy"] == pytest.approx(peer.balanced_accuracy_score(y, predicted))
    counts = confusion.histogram(y == 0, confusion.bin_of(p[:, 0], 8192), 8192)
    assert confusion.area_under_curve(counts) == pytest.approx(peer.roc_auc_score(y == 0, p[:, 0]), abs=5e-4)


def test_absent_classes_have_no_measure_and_unknown_labels_are_errors():
    y, p = np.array([0, 0, 0, -1] * 2), np.array([[1.0, 0], [0.6, 0.4], [0, 1], [1, 0]] * 2)
    found = confusion.measures(confusion.confusion(y, p.argmax(axis=1), 2), ["a", "b"])
    assert (found["rows"], found["accuracy"], found["unknown_labels"]) == (8, 0.5, 2)
    assert found["recall"] == {"a": pytest.approx(2 / 3), "b": None}


@given(st.integers(2, 9000), st.integers(2, 5))
def test_losses_equal_the_naive_ones(rows, classes):
    scores, y = scored(rows, classes)
    Y, w, grid = np.eye(classes)[y], 1.0 + y, 2 ** (np.arange(12) / 2 - 1)
    brier = [[w @ np.square(softmax(s * f, axis=1) - Y).sum(axis=1) for s in grid] for f in (scores, -scores)]
    np.testing.assert_allclose(calibration.brier_losses(np.array([scores, -scores]), y, w), brier, atol=1e-9)
    log = [-w @ np.log(softmax(s * scores, axis=1)[Y == 1]) for s in grid]
    np.testing.assert_allclose(calibration.log_losses(scores, Y, w, grid), log, atol=1e-9)


def test_least_finds_a_minimum_between_or_beyond_the_grid():
    x = np.arange(6.0)
    np.testing.assert_allclose(calibration.least(np.array([(x - 2.4) ** 2 + 3, 9 - x, 0 * x])), [3, 4, 0])
