from dataclasses import replace

import numpy as np
import pytest

from ppdm_mpi.methods.kernel.networks import conjugate_gradients, ridge
from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm, normal_sums, residual_sums
from ppdm_mpi.methods.kernel.networks.kernel import KernelSpec
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.outcomes.targets import Number
from tests.classifiers import all_rows, blobs


def sample_sums(basis, rows, form):
    sample, weight = conjugate_gradients.weighted_sample(rows, 0.2, np.random.default_rng(0))
    return weight * normal_sums(basis, sample, form)


def started(basis, rows, form, penalty):
    rough = ridge.solve(basis, sample_sums(basis, rows, form), form, len(rows), penalty)
    return conjugate_gradients.Preconditioner(
        basis, rough.factor, form is SumForm.WHITENED
    ), rough.network.weights


@pytest.mark.parametrize("form", list(SumForm))
@pytest.mark.parametrize("family", ["gaussian", "laplace"])
def test_the_estimated_error_follows_the_true_one_at_every_step(family, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4))
    rows = Rows(X, np.sin(X[:, 0]) + rng.normal(size=5000), Number(0, 1), np.arange(0))
    basis = Basis(rng.normal(size=(60, 4)), 1.5, KernelSpec(family))
    K = basis.kernel.matrix(X)
    wanted = K @ np.linalg.solve(K.T @ K + 0.5 * basis.gram, K.T @ rows.targets())
    preconditioner, weights = started(basis, rows, form, 1e-4)
    iterate = conjugate_gradients.Iterate.at(weights, single=False)
    while iterate.next_step(1e-7) == "DOUBLE":
        sums = residual_sums(basis, rows, SumForm.DOUBLE, iterate.trial)
        iterate = iterate.stepped(sums, preconditioner, 5000, 1e-4)
        weights, error = iterate.best()
        assert error / 5 < np.sqrt(np.square(K @ weights - wanted).mean()) < 1.2 * error
    assert iterate.next_step(1e-7) == "done"
    assert iterate.passes < 16


def test_a_sample_in_proportion_to_weight_estimates_the_sums():
    X, y = blobs(6000, classes=30)
    rows, basis = all_rows(X, (y == 0).astype(int), [15 / 29, 15]), Basis(X[:5], 2)
    found = sample_sums(basis, rows, SumForm.WHITENED)
    np.testing.assert_allclose(found, normal_sums(basis, rows, SumForm.WHITENED), atol=0.02 * 6000)


def test_estimated_leave_one_out_is_near_the_exact_one():
    rows = replace(all_rows(*blobs(4000), [1, 2, 0.5]), sample=np.arange(1000))
    basis, sample = Basis(np.random.default_rng(1).normal(size=(50, 4)), 1.5), rows.sampled()
    exact = ridge.solve(basis, normal_sums(basis, rows, SumForm.DOUBLE), SumForm.DOUBLE, 4000, 1e-4)
    probes = started(basis, rows, SumForm.DOUBLE, 1e-4)[0].probes()
    found, wanted = (
        conjugate_gradients.estimated_leave_one_out(exact.network, probes, sample),
        exact.leave_one_out(sample),
    )
    assert np.std(found - wanted) < 0.4 * np.std(exact.network.outputs(sample.X) - wanted)
