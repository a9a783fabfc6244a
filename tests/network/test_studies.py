"""Commands and estimators over a real mosquitto, against the same run in one process."""

import json
import os
import random

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, CommitteeClassifier, api
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.network.mqtt.transport import BrokerTransport
from ppdm_mpi.study.evaluation.stored import model_digest
from tests.brokers import MOSQUITTO, NAMES, Wiretap, in_threads, wait_until
from tests.helpers import finish
from tests.interruptions import difference, write_sites
from tests.jobs.test_stats import save
from tests.study.test_survival_curves import check_against_pooled, followed

pytestmark = pytest.mark.skipif(not (MOSQUITTO or os.environ.get("CI")), reason="needs Debian's mosquitto")
slow = pytest.mark.slow
FIXED = ("--sigma", 3, "--ridge", 0.01, "--basis-size", 12)


def patients():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 3)), columns=["cholesterol", "systolic_pressure", "heart_rate"])
    X["chest_pain"] = rng.choice(["atypical_angina", "asymptomatic"], 150)
    y = np.where(X.cholesterol + rng.normal(size=150) > 0, "stenosis_found", "arteries_clear")
    return X, y, np.arange(150) // 50


def faulty(seed):
    rng, seen = random.Random(seed), []

    def meddle(payload):
        seen.append(payload)
        altered = bytearray(payload)
        altered[rng.randrange(len(payload))] ^= 1
        faults = [[], [bytes(altered)], [payload, payload], [rng.choice(seen), payload]]
        return rng.choice(faults) if rng.random() < 0.1 else [payload]

    return meddle


@slow
@pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")
def test_a_broker_that_records_and_meddles_reads_nothing_and_changes_nothing(study, broker, monkeypatch):
    X, y, sites = patients()
    settings = {"sigma": 2.0, "ridge": 0.01, "basis_size": 20, "threads": 1}
    sent = []
    expected = CommitteeClassifier(**settings).fit(X, y, sites).decision_function(X)
    # What the sites hand to their transports is what must not appear at the broker.
    send = BrokerTransport.send
    monkeypatch.setattr(BrokerTransport, "send", lambda *given: (sent.append(given[2]), send(*given)))
    with Wiretap(broker, faulty(0)) as tap:

        def fit(site):
            model = CommitteeClassifier(**settings, **study.options(tap, site))
            return model.fit(X[sites == site], y[sites == site]).decision_function(X)

        np.testing.assert_array_equal(in_threads(fit, 3), [expected] * 3)
    words = [*X.columns, *set(X.chest_pain), *set(y)]
    assert all(word in repr([message.header for message in sent]) for word in words)
    modules = [array.tobytes()[:16] for each in sent if each.kind == "module" for array in each.arrays]
    topics = {message.topic for message in sent if len(message.topic) > 6}
    traffic = b"".join(tap.recorded)
    assert modules and len(traffic) > sum(array.nbytes for each in sent for array in each.arrays)
    for secret in [*modules, *(text.encode() for text in [*words, *NAMES, *topics])]:
        assert secret not in traffic


@slow
@pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")
def test_a_dictionary_estimator_joins_a_study_and_then_works_alone(study, broker):
    X, _, sites = patients()
    expected = CollaborativeDictionary(atoms=2, threads=1).fit(X, sites=sites)

    def fit(site):
        return CollaborativeDictionary(atoms=2, threads=1, **study.options(broker, site)).fit(
            X[sites == site]
        )

    models = in_threads(fit, 3)
    for site, model in enumerate(models):
        np.testing.assert_array_equal(model.score_samples(X, site), expected.score_samples(X, site))
    joined = [model.join(X[:30], "new").score_samples(X, "new") for model in (models[1], expected)]
    np.testing.assert_array_equal(*joined)


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {"combiner": "nearest", "keep_modules": True},
        {"modules": "exact", "basis_size": None},
        {"task": "regress", "method": "pooled"},
        {"method": "linear", "sigma": None, "basis_size": None},
    ],
    ids=lambda settings: next(iter(settings.values())),
)
def test_every_site_writes_the_same_model_of_any_kind(tmp_path, study, broker, settings):
    files = write_sites(tmp_path, rows=30, sites=3)
    settings = api.Settings(**{"sigma": 3.0, "ridge": 0.01, "basis_size": 12, **settings})

    def train(name, files, **options):
        (tmp_path / name).mkdir()
        run = RunOptions(threads=1, on_warning=lambda text: None, allow_row_sharing=settings.exact, **options)
        model = api.train(api.Sources(files), tmp_path / name / "model.h5", settings, run)
        # `evaluate` compares the digest, and each site will give it its own file.
        return api.summarise(model) | {"seconds": None, "disclosure": None, "digest": model_digest(model)}

    expected = train("expected", files, site_names=NAMES)
    found = in_threads(lambda site: train(NAMES[site], [files[site]], **study.options(broker, site)), 3)
    assert found == [expected] * 3
    assert [difference(tmp_path / name, tmp_path / "expected") for name in NAMES] == [0] * 3


@slow
def test_a_killed_site_is_named_and_all_resume_to_the_same_bits(ppdm, tmp_path, study, broker):
    files = write_sites(tmp_path, rows=100, sites=3)
    fit = ["dictionary", "fit", "--label", "class", "--atoms", 8]
    ppdm(*fit, *files, "-o", tmp_path / "expected", "--threads", 1)

    def start(through, timeout):
        own = [tmp_path / name for name in NAMES]
        flags = [["-o", f / "out", "--checkpoint", f / "saved", "--ledger", f / "ledger"] for f in own]
        return [study.start(through, i, *fit, files[i], *flags[i], "--timeout", timeout) for i in range(3)]

    with Wiretap(broker, delay=0.02) as distant:
        sites = start(distant, timeout=8)
        wait_until(lambda: all(any(tmp_path.glob(f"{name}/saved/*/*-*.h5")) for name in NAMES), 120)
        sites[1].kill()
        first, _, last = map(finish, sites)
    for done in (first, last):
        assert done.returncode == 1 and "Error: site 1 (budapest) has died" in done.stderr
    resumed = list(map(finish, start(broker, timeout=60)))
    assert [done.returncode for done in resumed] == [0] * 3 and "resuming from the checkpoint" in resumed[
        0
    ].stderr
    (tmp_path / "found").mkdir()
    for name in NAMES:
        written = list((tmp_path / name / "out").iterdir())
        assert len(written) == 2
        for path in written:
            os.replace(path, tmp_path / "found" / path.name)
    assert difference(tmp_path / "found", tmp_path / "expected") == 0
    assert "The broker could read no message" in " ".join(
        ppdm("audit", tmp_path / NAMES[1] / "ledger").stdout.split()
    )


@slow
@pytest.mark.parametrize("command", ["check", "stats", "evaluate", "validate"])
def test_every_site_gets_the_figures_of_a_run_in_one_process(ppdm, tmp_path, study, broker, command):
    files, words = write_sites(tmp_path, rows=40, sites=3), [command, "--json"]
    if command == "evaluate":
        ppdm("train", *files, *FIXED, "-o", tmp_path / "model.h5")
        words.append(tmp_path / "model.h5")
    if command == "validate":
        words += [*FIXED, "--folds", 2]
    expected = ppdm(*words, *files, "--threads", 1, "--names", ",".join(NAMES)).json
    sites = [study.start(broker, site, *words, files[site]) for site in (2, 0, 1)]
    for done in map(finish, sites):
        assert done.returncode == 0, done.stderr
        for key in expected.keys() - {"disclosure", "seconds", "launcher", "ranks", "mpi", "by_rank"}:
            assert done.json[key] == expected[key], key


@slow
@pytest.mark.parametrize(
    ("own_flags", "cause"),
    [
        (["--policy", "POLICY"], "refuses the release"),
        (["--seed", 1], "the seed is"),
        (["--ridge", 1], "the ridge is"),
    ],
)
def test_each_site_s_own_command_line_decides_and_all_are_told_of_a_difference(
    tmp_path, study, broker, own_flags, cause
):
    files, policy = write_sites(tmp_path, rows=20, sites=3), tmp_path / "policy.json"
    policy.write_text('{"version": 1, "allow": ["masked", "public"]}')
    flags = [[], [], [policy if word == "POLICY" else word for word in own_flags]]
    train = ["train", "--method", "committee", "-o", tmp_path / "model.h5"]
    sites = [study.start(broker, site, *train, files[site], *flags[site]) for site in range(3)]
    for done in map(finish, sites):
        error = done.stderr.splitlines()[-1]
        assert done.returncode == 2 and "site 2" in error and cause in error
    assert not (tmp_path / "model.h5").exists()


@slow
def test_a_whole_study_runs_in_one_sitting_and_a_site_that_lost_its_results_gets_them_again(
    ppdm, tmp_path, study, broker
):
    frames = [followed(150, site) for site in range(3)]
    files, asked = save(frames, tmp_path), tmp_path / "study.toml"
    asked.write_text(
        'task = "survival"\ntime = "days"\nlabel = "died"\nwhere = "age >= 50"\n'
        '[[analysis]]\ncommand = "stats"\nby = "arm"\n'
        '[[analysis]]\ncommand = "train"\nformula = "died ~ age * arm"'
    )
    expected = ppdm("run", asked, *files, "-o", tmp_path / "expected", "--json").json["analyses"]
    check_against_pooled(expected["stats-1"], [frame.query("age >= 50") for frame in frames])

    def sit(site):
        run = RunOptions(threads=1, on_warning=lambda text: None, **study.options(broker, site))
        return api.run_study(asked, api.Sources([files[site]]), tmp_path / NAMES[site], run)

    for resumed in ([], ["stats-1"]):
        for found in in_threads(sit, 3):
            assert found["resumed"] == resumed
            for name, key in [("stats-1", key) for key in ("groups", "curves", "log_rank")] + [
                ("train-2", "coefficients")
            ]:
                assert json.loads(json.dumps(found["analyses"][name][key])) == expected[name][key]
        (tmp_path / NAMES[1] / "train-2.h5").unlink()
    assert all("cleveland" in (tmp_path / name / "report.html").read_text(encoding="utf-8") for name in NAMES)
