"""An audit of the real path: clipping, integers, OpenDP's noise, masks, a checkpoint and the ledger.

Each canary is an oversized row with a coordinate of its own, included by a coin toss. A curious site removes
its noise from the totals of a run and of its resumption, and guesses each coin. If the run is ρ-zCDP by
Gaussian noise, no guess separates the two cases by more than μ = √(2ρ) deviations. Clopper-Pearson limits on
the two error rates give a lower limit on μ, so correct code fails with probability at most `FALSE_ALARM`.
"""

import math

import numpy as np
import pytest
from scipy import stats

from ppdm_mpi.federation.budget import Guarantee, Spending
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.privacy import noise
from ppdm_mpi.privacy.bounded import GRID_BOUND, OuterSum, short_integers

pytestmark = pytest.mark.slow

FALSE_ALARM = 1e-9
SIDE = 128
CANARIES = Release("canaries", "All sites learned the canaries' noisy total.", sensitivity=1.0)
GUARANTEE = Guarantee(epsilon=8)


def audit(folder):
    """A lower limit on μ, and the μ that the ledger claims."""
    included = np.random.default_rng().random((SIDE, SIDE)) < 0.5
    down, across = np.nonzero(included)

    async def program(fed):
        await consent(
            fed, Plan("audit", [CANARIES], resumable=True), 0, GUARANTEE.rho, noise.saved_account(fed)
        )
        fed.checkpoint.bind(GUARANTEE)
        sums = await noise.NoisySums.open(fed, GUARANTEE, noise.colluders_for(fed, GUARANTEE))
        # Site 0 is the curious one. It has no rows, so its part is its noise.
        own = slice(fed.site.index - 1, None, 2) if fed.site.index else slice(0)
        terms = OuterSum(short_integers(50 * np.eye(SIDE)[down[own]]), 50 * np.eye(SIDE)[across[own]])
        total = (await sums.sum(CANARIES, terms, 1.0)).total
        return total - fed.checkpoint.load(noise._part_name(0))["part"] / GRID_BOUND

    options = RunOptions(
        alone=True, checkpoint=folder / "checkpoint", ledger=folder / "ledger", on_warning=lambda text: None
    )
    guessed = np.mean([run_sites(3, program, options).results[0] for _ in range(2)], axis=0) > 0.5
    rates = [
        stats.beta.isf(FALSE_ALARM / 2, wrong.sum() + 1, len(wrong) - wrong.sum())
        for wrong in (guessed[~included], ~guessed[included])
    ]
    return stats.norm.isf(rates).sum(), math.sqrt(2 * Spending.in_folder(folder / "ledger").rho())


def test_the_audit_passes(tmp_path):
    found, claimed = audit(tmp_path)
    print(f"μ ≥ {found:.2f}, claimed {claimed:.2f}")
    assert claimed == pytest.approx(math.sqrt(2 * GUARANTEE.rho))
    assert claimed - 0.4 < found <= claimed


def halve_the_noise(patch):
    scale = noise.site_scale
    patch.setattr(noise, "site_scale", lambda *given: scale(*given) // 2)


def forget_the_colluder(patch):
    patch.setattr(noise, "colluders_for", lambda fed, guarantee: 0)


def redraw_on_resume(patch):
    begin = noise.NoisySums.__init__
    patch.setattr(noise.NoisySums, "__init__", lambda *given: begin(*given[:-1], saved=0))


@pytest.mark.parametrize("plant", [halve_the_noise, forget_the_colluder, redraw_on_resume])
def test_the_audit_finds_a_planted_fault(tmp_path, monkeypatch, plant):
    plant(monkeypatch)
    found, claimed = audit(tmp_path)
    print(f"μ ≥ {found:.2f}, claimed {claimed:.2f}")
    assert found > claimed
