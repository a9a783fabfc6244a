"""The accounting and the sampler, against OpenDP's own accounting and against the distribution."""

import numpy as np
import pytest
from opendp import combinators, domains, measurements, metrics, mod
from scipy import stats

from ppdm_mpi.federation.accounting import epsilon_of, rho_of, site_scale
from ppdm_mpi.federation.budget import Charge, Spending
from ppdm_mpi.privacy.bounded import GRID_BOUND
from ppdm_mpi.privacy.sampler import discrete_gaussian


def gaussian(scale):
    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="i64"), scale=float(scale))


@pytest.mark.parametrize("delta", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("epsilon", [0.01, 0.5, 1, 8, 100])
def test_opendp_finds_the_same_epsilon_for_a_whole_run(epsilon, delta):
    shares = [0.015, 0.15, 0.04, 0.795]
    run = combinators.make_composition(
        [gaussian(site_scale(GRID_BOUND, share * rho_of(epsilon, delta), 1)) for share in shares]
    )
    found = combinators.make_zCDP_to_approxDP(run).map(GRID_BOUND).epsilon(delta)
    assert epsilon * (1 - 1e-5) < found <= epsilon
    assert epsilon_of(rho_of(epsilon, delta), delta) <= epsilon


@pytest.mark.parametrize("honest", [1, 3, 99_999])
def test_the_honest_sites_alone_add_enough_noise(honest):
    cost = gaussian(site_scale(GRID_BOUND, 0.02, honest) * honest**0.5).map(GRID_BOUND)
    assert 0.02 * (1 - 1e-5) < cost <= 0.02


def test_the_sampler_is_a_discrete_gaussian_and_never_repeats():
    """It has no seed, so a correct sampler fails this once in 10⁹ runs."""
    draws, values = discrete_gaussian(2, 5000), np.arange(-40, 41)
    odds = np.bincount(np.clip(values, -4, 4) + 4, np.exp(-(values**2) / 8))
    counts = np.bincount(np.clip(draws, -4, 4) + 4)
    assert stats.chisquare(counts, odds * len(draws) / odds.sum()).pvalue > 1e-9
    assert len({*discrete_gaussian(1 << 50, 10), *discrete_gaussian(1 << 50, 10)}) == 20


def test_a_folder_counts_each_charge_once_and_passes_over_cut_lines(tmp_path):
    def line(account, number, rho):
        return f'{{"run": "r", "release": "x", "account": "{account}", "number": {number}, "rho": {rho}}}\n'

    sent = line("a", 0, 0.01) + line("a", 1, 2e-05)
    (tmp_path / "site-000.jsonl").write_text(sent + line("a", 2, 0.5)[:-3] + sent)
    (tmp_path / "site-004.jsonl").write_text(sent + line("b", 0, 0.25))
    spending = Spending.in_folder(tmp_path)
    assert spending.charges == {Charge("a", 0, 0.01), Charge("a", 1, 2e-5), Charge("b", 0, 0.25)}
    assert (spending.runs, spending.sums_of("a"), spending.rho(without="a")) == (2, 2, 0.25)
