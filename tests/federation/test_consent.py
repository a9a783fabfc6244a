"""Policies, dry runs, and sites that name only their own file."""

import json
import sys

import h5py
import numpy as np
import pandas
import pytest
from sklearn.exceptions import NotFittedError

from ppdm_mpi import CommitteeClassifier, InputError, PooledRidgeClassifier
from ppdm_mpi.federation.policy import Policy
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network import stop
from ppdm_mpi.network.scheduler import Scheduler, simulate
from ppdm_mpi.network.site import Site
from tests.helpers import declare
from tests.interruptions import write_sites

QUICK = ("--basis-size", 8, "--sigma", 2, "--ridge", 0.01)
SUMS_ONLY = {"allow": ["masked", "public"]}


def policies(folder, site, limits):
    """A pattern for three policies, of which only that of `site` has limits."""
    for index in range(3):
        (folder / f"policy-{index}.json").write_text(
            json.dumps({"version": 1, **(limits if index == site else {})})
        )
    return folder / "policy-{site}.json"


def sent(ledger, field):
    lines = [json.loads(line) for path in ledger.iterdir() for line in path.read_text().splitlines()]
    return {line[field] for line in lines if "to" in line}


@pytest.fixture
def train(ppdm, files, tmp_path):
    def run(site, limits, *flags):
        places = ("--policy", policies(tmp_path, site, limits), "--ledger", tmp_path / "ledger")
        return ppdm("train", *files, *QUICK, *places, "-o", tmp_path / "model.h5", *flags, check=False)

    return run


@pytest.mark.parametrize(
    ("site", "limits", "flags", "cause", "remedy"),
    [
        (1, SUMS_ONLY, "", "'mutual validation': it is of the kind 'module'", "--method pooled"),
        (0, SUMS_ONLY, "--keep-modules", "'module'", "--method pooled without --keep-modules"),
        (2, SUMS_ONLY, "--method pooled --privacy none", "'unmasked'", "--privacy masks"),
        (1, {"min_rows": 10}, "", "may rest on 5 rows", "--min-rows 10"),
        (2, {"min_rows": 10}, "--min-rows 10", "this site's rows alone", "--method pooled"),
        (2, {"min_rows": 10}, "", "at least 10", "--method pooled --min-rows 10"),
        (
            0,
            {"min_rows": 2},
            "--modules exact --allow-row-sharing",
            "no single row",
            "the same without --modules, and without --allow-row-sharing",
        ),
        (
            0,
            SUMS_ONLY,
            "--method pooled --allow-row-sharing",
            "lifts",
            "the same without --allow-row-sharing",
        ),
        (1, {"min_sites": 4}, "", "at least 4 sites, and this run has 3", None),
    ],
)
def test_a_refusal_comes_before_any_statistic_and_offers_the_nearest_run(
    train, tmp_path, site, limits, flags, cause, remedy
):
    done = train(site, limits, *flags.split())
    assert done.returncode == 2 and f"policy of site {site} refuses" in done.stderr and cause in done.stderr
    assert done.stderr.rstrip().endswith(f"allow: {remedy}" if remedy else "would pass")
    assert sent(tmp_path / "ledger", "topic") == {"settings", "consent"}
    assert not (tmp_path / "model.h5").exists()


def test_optional_figures_are_withheld_at_all_sites(ppdm, train, files, tmp_path):
    done = train(1, SUMS_ONLY, "--method", "pooled")
    assert done.returncode == 0 and "'site accuracies' is withheld" in done.stderr
    assert ppdm("inspect", tmp_path / "model.h5", "--json").json["site_accuracy"] is None
    places = ("--policy", tmp_path / "policy-{site}.json", "--ledger", tmp_path / "ledger")
    assert not ppdm("evaluate", tmp_path / "model.h5", *files, *places, "--json").json.get("per_site")
    assert sent(tmp_path / "ledger", "kind") == {"masked", "public"}


def test_a_dry_run_gives_each_verdict_and_sends_no_statistic(train, tmp_path):
    done = train(1, SUMS_ONLY, "--dry-run")
    assert done.returncode == 2 and "(module, to all sites): REFUSED by site 1" in done.stdout
    assert "withheld by site 1" in done.stdout and "--method pooled" in done.stdout
    done = train(
        1, SUMS_ONLY, "--dry-run", "--method", "pooled", "--json", "--checkpoint", tmp_path / "state"
    )
    assert done.returncode == 0 and done.json["allowed"]
    assert sent(tmp_path / "ledger", "topic") == {"settings", "consent"}
    assert not (tmp_path / "model.h5").exists() and not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("limits", "flags", "said"),
    [
        ({}, "--privacy none", "Sums were not masked"),
        ({}, "--allow-row-sharing", "lifted the limits"),
        (SUMS_ONLY, "--method pooled", "is withheld"),
    ],
)
def test_a_dry_run_gives_the_warnings_of_the_real_run(train, limits, flags, said):
    warnings = train(1, limits, *flags.split(), "--dry-run", "--json").json["warnings"]
    real = train(1, limits, *flags.split(), "--json")
    assert said in warnings[0] and all(
        text in real.json["disclosure"] or text in real.stderr for text in warnings
    )
    assert said in train(1, limits, *flags.split(), "--dry-run").stdout
    assert train(1, {}, "--dry-run", "--json").json["warnings"] == []


@pytest.mark.parametrize(
    "command",
    [
        "stats",
        "check",
        "validate --method linear",
        "train --method linear",
        "train --method linear --dry-run",
    ],
)
def test_a_run_without_state_says_that_there_is_nothing_to_save(ppdm, files, tmp_path, command):
    output = ["-o", tmp_path / "model.h5"] * command.startswith("train")
    done = ppdm(*command.split(), *files, *output, "--checkpoint", tmp_path / "state")
    assert done.stderr.count("nothing to save") == 1


def test_a_dry_run_warns_of_folds_by_site(ppdm, tmp_path):
    files = write_sites(tmp_path, rows=120, sites=3)
    command = ["validate", *files, "--method", "linear", "--folds", "sites", "--json"]
    (warning,) = ppdm(*command, "--dry-run").json["warnings"]
    assert warning in ppdm(*command).json["disclosure"]


def test_only_a_run_that_saves_is_stopped_for_its_checkpoint(ppdm, files, tmp_path, monkeypatch):
    enter, asked = Site.enter, []
    monkeypatch.setattr(
        Site, "enter", lambda site, phase: asked.append("columns" in phase) or enter(site, phase)
    )
    monkeypatch.setattr(stop, "requested", lambda: any(asked))
    monkeypatch.setattr(Scheduler, "attend", lambda scheduler: scheduler._take_mail(wait=False))
    for flags, status in ((["--method", "linear"], 0), (QUICK, 75)):
        asked.clear()
        done = ppdm("train", *files, *flags, "-o", tmp_path / "m.h5", "--checkpoint", tmp_path, check=False)
        assert done.returncode == status and ("nothing to save" in done.stderr) == (status == 0)


def test_the_door_enforces_the_policy_without_a_plan():
    messages = []

    def program(site):
        return Federation(site, Terms(), None, Policy(("public",))).sum(declare("ages"), [1.0])

    with pytest.raises(InputError, match="policy refuses 'ages'"):
        simulate(3, program, on_send=messages.append)
    assert not messages


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"allow": ["masked"]}', '"version": 1'),
        ('{"version": 2}', "has version 2"),
        ('{"version": 1,\n"min_rows": 5,}', "line 2: the policy is not JSON"),
        ('{"version": 1, "minrows": 5}', "no key 'minrows'"),
        ('{"version": 1, "allow": "masked"}', "must be a list"),
        ('{"version": 1, "allow": ["masks"]}', "must be a list"),
        ('{"version": 1, "min_rows": true}', "whole number"),
        ('{"version": 1, "max_epsilon": NaN}', "number from 0"),
        ('{"version": 1, "min_rows": 9, "min_rows": 1}', "'min_rows' twice"),
        ('{"version": 1, "allow": ["masked"]}', "allows only masked"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(ppdm, files, tmp_path, text, cause):
    (tmp_path / "policy.json").write_text(text)
    done = ppdm("stats", *files, "--policy", tmp_path / "policy.json", check=False)
    assert done.returncode == 2 and "site 0" in done.stderr and cause in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_saved_by_notepad_is_read(ppdm, files, tmp_path, encoding):
    (tmp_path / "policy.json").write_text('{"version": 1,\r\n"min_sites": 4}', encoding=encoding)
    assert (
        "at least 4 sites" in ppdm("stats", *files, "--policy", tmp_path / "policy.json", check=False).stderr
    )


@pytest.mark.filterwarnings("ignore")
def test_estimators_take_a_policy_and_a_dry_run(files, tmp_path):
    frame = pandas.read_csv(files[0])
    X, y, given = (
        frame.iloc[:, :-1],
        frame["class"],
        {"policy": policies(tmp_path, 1, SUMS_ONLY), "basis_size": 8},
    )
    with pytest.raises(InputError, match=r"site 1 refuses.*PooledRidgeClassifier"):
        CommitteeClassifier(**given).fit(X, y, sites=3)
    assert len(PooledRidgeClassifier(**given).fit(X, y, sites=3).predict(X)) == len(X)
    dry = CommitteeClassifier(dry_run=True, **given).fit(X, y, sites=3)
    assert dry.plan_["remedy"] == "--method pooled"
    with pytest.raises(NotFittedError):
        dry.predict(X)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--site 0", "needs --sites"),
        ("--site 3 --sites 3", "no site 3"),
        ("--site 0 --sites 3", "one process for each"),
    ],
)
def test_a_site_that_cannot_be_placed_is_refused(ppdm, files, flags, cause):
    done = ppdm("stats", files[0], *flags.split(), check=False)
    assert done.returncode == 2 and cause in done.stderr


@pytest.fixture
def separately(mpiexec):
    """Run `mpiexec A : B : C`, given each rank's arguments."""

    def run(*commands):
        words = [
            w for command in commands for w in (":", "-n", 1, sys.executable, "-m", "ppdm_mpi", *command)
        ]
        return mpiexec(*words[2:], check=False)

    return run


@pytest.mark.mpi
def test_one_policy_of_three_refuses_a_committee_and_allows_pooled_ridge(ppdm, separately, files, tmp_path):
    policies(tmp_path, 1, SUMS_ONLY)

    def run(*flags):
        common = ("--sites", 3, *QUICK, "--ledger", tmp_path / "ledger", *flags)
        own = [("-o", tmp_path / "model.h5"), ("--policy", tmp_path / "policy-1.json"), ()]
        return separately(*(("train", file, "--site", i, *common, *own[i]) for i, file in enumerate(files)))

    done = run()
    assert done.returncode == 2 and done.stderr.count("policy of site 1 refuses") == 1
    assert sent(tmp_path / "ledger", "kind") == {"public"}
    done = run("--method", "pooled")
    assert done.returncode == 0, done.stderr
    assert sent(tmp_path / "ledger", "kind") == {"masked", "public"}
    ppdm("train", *files, *QUICK, "--method", "pooled", "-o", tmp_path / "together.h5")
    with h5py.File(tmp_path / "model.h5") as found, h5py.File(tmp_path / "together.h5") as wanted:
        np.testing.assert_allclose(found["weights"], wanted["weights"], rtol=1e-7)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("", "", "rank 1 was given other files"),
        (
            "--site 0 --sites 2 --sigma 1",
            "--site 1 --sites 2 --sigma 2",
            "site 1: the sigma is 2.0 here, but 1.0",
        ),
        pytest.param("--sites 2", "--sites 2", "rank 1 was given other files", marks=pytest.mark.slow),
        pytest.param(
            "--site 0 --sites 2", "--site 1 --sites 2 --seed 4", "the seed is 4", marks=pytest.mark.slow
        ),
        pytest.param(
            "--site 0 --sites 2", "--site 1 --sites 2 --drop z", "the drop is", marks=pytest.mark.slow
        ),
        pytest.param("--site 0 --sites 2", "--site 0 --sites 2", "--site 0", marks=pytest.mark.slow),
    ],
)
def test_ranks_that_were_told_different_things_are_refused(separately, files, tmp_path, first, second, cause):
    output = ("-o", tmp_path / "model.h5", "--basis-size", 8)
    done = separately(
        ("train", files[0], *output, *first.split()), ("train", files[1], *output, *second.split())
    )
    assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / "model.h5").exists()
