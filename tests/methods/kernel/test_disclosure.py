import itertools

import h5py
import numpy as np
import pytest
from scipy.spatial import cKDTree

from ppdm_mpi import api
from ppdm_mpi.errors import FederationError
from ppdm_mpi.methods.kernel.tuning.choice import Part
from ppdm_mpi.methods.kernel.tuning.landmarks import class_gaussians
from ppdm_mpi.numerics.gaussians import Gaussians, draw_landmarks, group_classes
from ppdm_mpi.study.settings import Settings
from tests import reference
from tests.classifiers import EXACT, all_rows, blobs, dealt, train, write_sites
from tests.helpers import federate


def rows_found(X, blobs_of_bytes):
    """How many rows of X, raw or standardised, lie in these bytes as consecutive floats, at any offset."""
    trees, found = [cKDTree(X), cKDTree(reference.standardiser(X)(X))], set()
    for blob in blobs_of_bytes:
        for size, offset in itertools.product((8, 4), range(8)):
            values = np.frombuffer(blob[offset:][: (len(blob) - offset) // size * size], f"f{size}")
            if len(values) >= X.shape[1]:
                with np.errstate(invalid="ignore"):
                    tame = np.where(np.abs(values) < 1e6, values, 1e6).astype(float)
                windows = np.lib.stride_tricks.sliding_window_view(tame, X.shape[1])
                for tree in trees:
                    found.update(tree.query(windows, distance_upper_bound=1e-4)[1].tolist())
    return len(found - {len(X)})


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, 0),
        ({"method": "pooled"}, 0),
        ({"keep_modules": True}, 0),
        (EXACT | {"sigma": 2, "ridge": 0.1}, 61),
    ],
)
def test_rows_are_in_messages_and_the_model_only_with_exact_modules(tmp_path, chosen, expected):
    X, y = blobs(61, features=5)
    y[0] = 3  # the mean of a class of one row is that row
    messages, model = [], tmp_path / "model.h5"
    options = api.RunOptions(
        on_send=messages.append, on_warning=lambda text: None, allow_row_sharing=bool(expected)
    )
    chosen = {name: value for name, value in chosen.items() if name != "allow_row_sharing"}
    api.train(
        api.Sources(write_sites(tmp_path, dealt(X, y, 4))), model, Settings(basis_size=20, **chosen), options
    )

    assert rows_found(X, [b"".join(array.tobytes() for m in messages for array in m.arrays)]) == expected
    assert rows_found(X, [model.read_bytes()]) == expected
    headers = " ".join(str(message.header) for message in messages)
    assert not any(repr(value)[:10] in headers for value in X.ravel().tolist())
    kinds = {message.kind for message in messages}
    assert ("rows" in kinds) == bool(expected)
    assert ("module" in kinds) == (chosen.get("method") != "pooled" and not expected)
    with h5py.File(model) as file:
        assert file.attrs["holds_rows"] == bool(expected)
        assert (
            file.attrs["holds_modules"] == ("modules" in file) == bool(expected or "keep_modules" in chosen)
        )


def test_pooled_can_send_nothing_of_one_site():
    kinds = set()
    train(dealt(*blobs(60), 3), {"on_send": lambda m: kinds.add(m.kind)}, method="pooled", per_site=False)
    assert kinds == {"masked", "public"}


def gaussians_of(X, y, limited=False):
    X = reference.standardiser(X)(X)
    sites, counts = dealt(X, y, 3), np.bincount(y)

    async def program(fed):
        rows = all_rows(*sites[fed.site.index], counts * 0 + 1)
        part = await Part.of(fed, rows, np.zeros(len(rows), np.uint64), np.ones(len(rows), bool))
        return await class_gaussians(fed, part)

    return X, federate(3, program, allow_row_sharing=not limited)[0]


def test_class_gaussians_equal_the_pooled_moments():
    X, y = blobs(300)
    X, found = gaussians_of(X, y)
    np.testing.assert_allclose(found.means, [X[y == c].mean(axis=0) for c in range(3)], atol=1e-12)
    np.testing.assert_allclose(
        found.covariances, [np.cov(X[y == c].T, bias=True) for c in range(3)], atol=1e-12
    )


def test_each_class_gets_the_covariances_of_its_own_varying_columns():
    X, y = blobs(300)
    X[y == 0, 0], X[y == 1, 1:] = 1, 2
    X, found = gaussians_of(X, y)
    assert [covariance.ndim for covariance in found.covariances] == [2, 1, 2]
    for c, covariance in enumerate(found.covariances):
        whole = covariance if covariance.ndim == 2 else np.diag(covariance)
        np.testing.assert_allclose(whole, np.cov(X[y == c].T, bias=True), atol=1e-12)


def test_classes_too_small_for_covariances_of_their_own_share_their_correlations():
    X, y = blobs(150, features=6)
    X, found = gaussians_of(X, y, limited=True)
    centred = X - np.array([X[y == c].mean(axis=0) for c in range(3)])[y]
    for c, covariance in enumerate(found.covariances):
        deviations = X[y == c].std(axis=0)
        np.testing.assert_allclose(covariance, np.corrcoef(centred.T) * np.outer(deviations, deviations))


def test_no_moment_singles_out_a_few_rows():
    X, y = blobs(200, classes=2)
    y[:3], y[3] = 2, 3
    found = gaussians_of(np.c_[X, np.arange(200) == 50], y)[1]
    assert (len(found.weights), found.weights.sum()) == (2, 200)
    assert not found.covariances[y[50]][-1, :-1].any()
    assert found.covariances[y[50]][0, 1]
    assert [covariance.shape for covariance in gaussians_of(*blobs(44, features=40))[1].covariances] == [
        (40,)
    ]


@pytest.mark.parametrize(
    ("counts", "groups"),
    [
        ([9, 1, 6, 3], [0, 1, 1, 1]),
        ([9, 1, 6, 4], [0, 2, 1, 2]),
        ([1, 1, 2], [0, 0, 0]),
        ([5, 0, 7], [0, 0, 1]),
    ],
)
def test_no_group_of_classes_is_small(counts, groups):
    assert group_classes(np.array(counts), 5).tolist() == groups


def test_landmarks_follow_their_gaussians_whatever_the_column_order():
    means, full = np.array([[-20.0, 0, 1], [20, 2, 0]]), np.array([[2, 1, 0], [1, 3, 0], [0, 0, 0.5]])
    drawn = draw_landmarks(Gaussians(np.array([3.0, 1]), means, [full, np.array([1, 2, 3.0])]), 8000, 0)
    assert (drawn[:40, 0] < 0).sum() == 30
    np.testing.assert_allclose(np.cov(drawn[drawn[:, 0] < 0].T), full, atol=0.15)
    turned = Gaussians(np.array([3.0, 1]), means[:, ::-1], [full[::-1, ::-1], np.array([3, 2, 1.0])])
    np.testing.assert_allclose(draw_landmarks(turned, 8000, 0)[:, ::-1], drawn)


def test_too_few_rows_in_all_are_refused():
    with pytest.raises(FederationError, match="4 rows in all"):
        train(dealt(*blobs(4, classes=2), 2))


def test_a_feature_with_few_values_in_a_class_has_no_class_means():
    X, y = blobs(300)
    gaps = np.flatnonzero(y == 0)[4:]
    X[gaps, 0] = np.delete(X[:, 0], gaps).mean()
    found = gaussians_of(X, y)[1]
    assert not found.means[:, 0].any() and found.means[:, 1:].all()
    assert [covariance[0].tolist() for covariance in found.covariances] == [[1, 0, 0, 0]] * 3
