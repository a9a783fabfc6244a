import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.monitoring.atoms import NO_PRIOR, Atoms, Mixture
from ppdm_mpi.monitoring.protocol.em import em_step
from tests.helpers import federate
from tests.mixtures import KINDS, Planted, naive_twin, some_mixture


def steps(parts, start, count, allow_row_sharing=True, **terms):
    """Each site's mixture after `count` steps, and the objectives on the way."""

    async def program(fed):
        mixture, objectives = start, []
        for _ in range(count):
            step = await em_step(fed, mixture, parts[fed.site.index])
            mixture, objectives = step.after, objectives + step.objectives
            if not step.present.all():  # withholding a column is no step of EM, so its outcome is set apart
                objectives.append((0, 0.0))
        return mixture, objectives

    results = federate(len(parts), program, allow_row_sharing=allow_row_sharing, **terms)
    return [mixture for mixture, _ in results], np.array(results[0][1])


@pytest.mark.parametrize("kind", KINDS)
def test_distributed_em_equals_the_naive_reference(kind):
    planted = Planted(kind)
    parts, _ = planted.sites(150, 2, 70, 1, 90)
    start = some_mixture(planted, parts)
    mixtures, naive = steps(parts, start, 10)[0], naive_twin(start, len(parts))
    for _ in range(10):
        naive.step(parts)
    for mixture, weights in zip(mixtures, naive.weights, strict=True):
        ours = naive_twin(mixture)
        np.testing.assert_allclose(mixture.weights, weights, rtol=0, atol=1e-9)
        np.testing.assert_allclose(ours.means, naive.means, rtol=0, atol=1e-9)
        if mixture.atoms.precisions.size:
            np.testing.assert_allclose(ours.covariances, naive.covariances, rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*converge")
@pytest.mark.parametrize(("kind", "shape"), [("gaussian", "full"), ("diagonal", "diag")])
def test_one_site_without_priors_equals_scikit_learn(kind, shape):
    planted = Planted(kind)
    X = planted.draw(500)
    start = some_mixture(planted, [X], NO_PRIOR)
    first, (ours,) = naive_twin(start), steps([X], start, 12)[0]
    picked = (lambda S: S) if shape == "full" else (lambda S: np.einsum("kii->ki", S))
    precisions = picked(np.linalg.inv(first.covariances))
    given = {"weights_init": start.weights, "means_init": first.means, "precisions_init": precisions}
    peer = GaussianMixture(3, covariance_type=shape, reg_covar=0, tol=0, max_iter=12, **given).fit(X)
    np.testing.assert_allclose(ours.weights, peer.weights_, rtol=0, atol=1e-9)
    np.testing.assert_allclose(naive_twin(ours).means, peer.means_, rtol=0, atol=1e-9)
    np.testing.assert_allclose(picked(naive_twin(ours).covariances), peer.covariances_, rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.log_density(X), peer.score_samples(X), rtol=0, atol=1e-9)


@given(
    st.sampled_from(KINDS),
    st.integers(0, 999),
    st.lists(st.integers(1, 60), min_size=1, max_size=4),
    st.booleans(),
)
def test_the_objective_never_falls_while_no_atom_or_column_is_dropped(kind, seed, sizes, gaps):
    planted = Planted(kind, seed=seed)
    parts, _ = planted.sites(30, *sizes)
    start = some_mixture(planted, parts)
    if gaps:
        for part in parts:
            part[(planted.rng.random(part.shape) < 0.15)[:, planted.variable]] = np.nan
        start = Mixture(planted.family(parts), start.atoms, start.weights)
    atoms, objective = steps(parts, start, 8)[1].T
    assert np.diff(objective)[np.diff(atoms) == 0].min(initial=0) > -1e-8


def test_an_atom_with_few_rows_is_dropped_before_its_moments_are_summed(monkeypatch):
    planted, summed, plain_sum = Planted("gaussian", atoms=1), [], Federation.sum
    parts = [planted.draw(100), planted.draw(100), planted.draw(4) + 50]
    family = planted.family(parts)
    means = family.scaled(np.array([part.mean(0) for part in parts[1:]])).T
    start = Mixture(family, Atoms(means, np.tile(20 * np.eye(5), (2, 1, 1))), np.full(2, 0.5))

    async def watched(fed, *arguments):
        summed.append(await plain_sum(fed, *arguments))
        return summed[-1]

    monkeypatch.setattr(Federation, "sum", watched)
    assert len(steps(parts, start, 1)[0][0]) == 1
    assert [total[:, 0].round().tolist() for total in summed] == [[204]] * 3
    assert len(steps(parts, start, 1, min_rows=4)[0][0]) == 2
