"""The door under --epsilon, the budget across runs, and resuming."""

import json
import shutil

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.federation.accounting import epsilon_of, rho_of
from ppdm_mpi.federation.budget import Charge, Guarantee, PolicyRecord, Spending
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.privacy.bounded import OuterSum
from ppdm_mpi.privacy.noise import NoisySums
from ppdm_mpi.study.model import load_model
from tests.helpers import federate

pytestmark = pytest.mark.usefixtures("quick_noise")

BOUNDED = Release("bounded", "A bounded sum.", sensitivity=2.0)
UNBOUNDED = Release("unbounded", "A plain sum.")
READABLE = Release("readable", "A readable value.", "public", sensitivity=1.0)
ROW = OuterSum.of_rows(np.ones((1, 1)))


def with_noise(step, sites=3, colluders=1, **options):
    async def program(fed):
        guarantee = Guarantee(epsilon=1)
        await consent(fed, Plan("test", [BOUNDED, UNBOUNDED, READABLE]), 0, guarantee.rho)
        return await step(fed, await NoisySums.open(fed, guarantee, colluders))

    return federate(sites, program, **options)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda fed, sums: fed.sum(BOUNDED, [1.0], 1), "no charge"),
        (lambda fed, sums: fed.sum_counts(UNBOUNDED, [1]), "no charge"),
        (lambda fed, sums: fed.gather(READABLE, 1), "no charge"),
        (lambda fed, sums: sums.sum(UNBOUNDED, ROW, 0.5), "bound on a row's influence"),
        (lambda fed, sums: sums.sum(READABLE, ROW, 0.5), "no masked sum"),
        (lambda fed, sums: sums.sum(BOUNDED, ROW, 1.001), "budget"),
        (lambda fed, sums: fed.sum_charged(BOUNDED, np.ones(1, int), Charge("a", 0, 0.0)), "budget"),
    ],
)
def test_the_door_sends_nothing_without_a_bound_and_a_charge(step, reason):
    sent = []
    with pytest.raises(PpdmError, match=reason):
        with_noise(step, on_send=sent.append)
    assert not {message.topic for message in sent} & {"bounded", "unbounded", "readable"}


def test_the_door_adds_up_the_charges():
    async def step(fed, sums):
        for _ in range(10):
            await sums.sum(BOUNDED, ROW, 0.1)
        with pytest.raises(PpdmError, match="budget"):
            await sums.sum(BOUNDED, ROW, 1e-6)

    with_noise(step)


@pytest.mark.parametrize(("sites", "colluders", "graph"), [(1, 0, None), (4, 1, None), (5, 3, "cycle")])
def test_the_total_has_the_stated_noise(sites, colluders, graph):
    terms = OuterSum.of_rows(np.full((50, 10_000), 0.01))
    results = with_noise(lambda fed, sums: sums.sum(BOUNDED, terms, 0.5), sites, colluders, graph=graph)
    total, deviation = results[0]
    assert deviation == pytest.approx(2 * (sites / (sites - colluders) / rho_of(1.0)) ** 0.5)
    assert total.std() == pytest.approx(deviation, rel=0.03)
    assert total.mean() == pytest.approx(0.5 * sites, abs=0.04 * deviation)
    assert all(np.array_equal(total, results[site].total) for site in range(sites))


def test_a_policy_s_limit_holds_without_a_ledger_and_with_a_new_one(ppdm, study):
    policy = study.folder / "policy.json"
    policy.write_text(json.dumps({"version": 1, "max_epsilon": 2}))
    (study.folder / "link.json").symlink_to(policy)
    ppdm(*study.command("stats", 1), "--ledger", study.folder / "before the policy")
    ppdm(*study.command("stats", 1), "--ledger", study.folder / "before the policy", "--policy", policy)
    ppdm(*study.command("stats", 1), "--policy", policy)
    for flags in ([policy], [policy, "--ledger", study.folder / "new"], [study.folder / "link.json"]):
        done = ppdm(*study.command("stats", 1), "--policy", *flags, check=False)
        assert done.returncode == 2 and f"has spent ε = {epsilon_of(3 * rho_of(1.0)):.3g}" in done.stderr


def test_two_runs_at_once_cannot_both_spend_what_is_left(tmp_path):
    first, second = (PolicyRecord(tmp_path / "policy.json", 2, None) for _ in range(2))
    assert first.spent(None) == second.spent(None) == 0
    first.charge("a", 0, rho_of(2.0))
    first.charge("a", 0, rho_of(2.0))  # as when it resumes
    with pytest.raises(InputError, match="meanwhile"):
        second.charge("b", 0, rho_of(0.1))


def test_a_policy_limits_all_runs_together(ppdm, study):
    policy, ledger = study.folder / "policy.json", study.folder / "ledger"
    policy.write_text(json.dumps({"version": 1, "max_epsilon": 2}))
    limited = ["--policy", policy, "--ledger", ledger]

    def refusal(*command):
        done = ppdm(*command, *limited, check=False)
        assert done.returncode == 2
        return " ".join(done.stderr.split())

    assert "no noise" in refusal("stats", *study.files)
    assert "--epsilon 2 with --schema" in refusal("train", *study.files, "-o", study.model)
    assert "max_epsilon is 2" in refusal(*study.command("train", 1.9), "--delta", 0.01)
    ppdm(*study.command("train", 1.5), *limited)
    ppdm(*study.command("stats", 1), *limited)
    spent = epsilon_of(rho_of(1.5) + rho_of(1.0))
    said = refusal(*study.command("train", 1))
    assert f"has spent ε = {spent:.3g}" in said
    assert ppdm("audit", ledger, "--json").json["epsilon"] == pytest.approx(spent)
    assert f"has spent ε = {spent:.3g} in all" in " ".join(ppdm("audit", ledger).stdout.split())

    offered = float(said.partition("allow: --epsilon ")[2].split()[0])
    refusal(*study.command("stats", offered + 0.01))
    ppdm(*study.command("stats", offered), *limited)
    ppdm("stats", *study.files, "--ledger", ledger)
    assert "DOES NOT COVER" in " ".join(ppdm("audit", ledger).stdout.split())


class Interrupted:
    """A run that fails when site 1 is about to send its eleventh noisy sum."""

    def __init__(self, study):
        self.checkpoint, self.ledger = study.folder / "checkpoint", study.folder / "ledger"
        policy = study.folder / "policy.json"
        policy.write_text(json.dumps({"version": 1, "max_epsilon": 2}))
        self.free = [*study.command("train", 2), "--checkpoint", self.checkpoint, "--ledger", self.ledger]
        self.command, self.parts = [*self.free, "--policy", policy], {}
        self.failing, send = True, Federation.sum_charged

        def sum_charged(fed, release, part, charge):
            if self.failing and (fed.site.index, charge.number) == (1, 10):
                raise PpdmError("interrupted")
            self.parts.setdefault((fed.site.index, charge.number), set()).add(part.tobytes())
            return send(fed, release, part, charge)

        self.sum_charged = sum_charged


@pytest.fixture
def interrupted(ppdm, study, monkeypatch):
    run = Interrupted(study)
    monkeypatch.setattr(Federation, "sum_charged", run.sum_charged)
    assert ppdm(*run.command, check=False).returncode == 1
    run.failing = False
    return run


def test_a_resumed_run_sends_the_same_noise_and_spends_nothing_twice(ppdm, study, interrupted):
    assert 0 < Spending.in_folder(interrupted.ledger).epsilon < 1.5
    weights = []
    for _ in range(2):
        ppdm(*interrupted.command)
        weights.append(load_model(study.model).predictor.weights)
    assert np.array_equal(*weights) and {len(sent) for sent in interrupted.parts.values()} == {1}
    spending = Spending.in_folder(interrupted.ledger)
    assert (spending.runs, spending.epsilon) == (1, pytest.approx(2))


@pytest.mark.slow
def test_after_a_lost_checkpoint_all_sites_pay_again(ppdm, interrupted):
    spent = Spending.in_folder(interrupted.ledger).rho()
    shutil.rmtree(interrupted.checkpoint / "site-002")
    assert "max_epsilon" in ppdm(*interrupted.command, check=False).stderr
    ppdm(*interrupted.free)
    assert Spending.in_folder(interrupted.ledger).rho() == pytest.approx(spent + rho_of(2.0))
    assert all(len(interrupted.parts[site, 0]) == 2 for site in range(3))


@pytest.mark.parametrize("number", [3, 9])
@pytest.mark.slow
def test_noise_that_was_sent_is_never_drawn_again(ppdm, interrupted, number):
    for file in (interrupted.checkpoint / "site-001").glob(f"noisy-sum{number}-*"):
        file.unlink()
    done = ppdm(*interrupted.command, check=False)
    assert done.returncode == 2 and "do not hold all the noise" in done.stderr
