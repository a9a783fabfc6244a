"""`ppdm validate`, and the flags that it shares with `evaluate`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as peer

from ppdm_mpi import api

LINEAR = ["--method", "linear"]
KERNEL = ["--sigma", 2, "--ridge", 0.01, "--basis-size", 12]


def patients(rows, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(shift, 1, rows), "b": rng.normal(size=rows)})
    frame["sex"] = rng.choice(["f", "m"], rows)
    return frame.assign(y=np.where(frame.a - frame.b + rng.logistic(size=rows) > shift, "sick", "fine"))


@pytest.fixture
def write(tmp_path):
    def files(frames):
        for site, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"site-{site}.csv", index=False)
        return [tmp_path / f"site-{site}.csv" for site in range(len(frames))]

    return files


@pytest.fixture
def files(write):
    frames = [patients(60 + 20 * site, site, site / 2) for site in range(4)]
    frames[0].loc[:20, "sex"] = "x"  # which the model without site 0 must not know
    frames[1].loc[:9, "b"] = np.nan
    return write(frames)


def assert_equals_the_loop(ppdm, files, flags, folder, ranks=None):
    shown = ["--min-rows", 1, "--allow-row-sharing", "--json"]
    found = ppdm("validate", *files, "--folds", "sites", *flags, *shown, ranks=ranks).json
    loop = []
    for file in files:
        ppdm("train", *(other for other in files if other != file), "-o", folder / "m.h5", *flags, *shown)
        loop.append(ppdm("evaluate", folder / "m.h5", file, *shown).json)
    for site, alone in zip(found["per_site"], loop, strict=True):
        assert site["confusion"] == alone["confusion"]
        for key in ("auc", "brier", "calibration_slope"):
            assert site[key] == pytest.approx(alone[key], abs=1e-6)
    assert found["confusion"] == np.sum([alone["confusion"] for alone in loop], axis=0).tolist()
    assert found["brier"] == pytest.approx(
        np.average([a["brier"] for a in loop], weights=[a["rows"] for a in loop])
    )
    assert found.keys() >= loop[0].keys() - {"model", "vote_accuracy", "module_accuracy"}


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        (LINEAR, None),
        pytest.param([*KERNEL, "--combiner", "vote", "--keep-modules"], None, marks=pytest.mark.slow),
        pytest.param(["--basis-size", 12], 3, marks=[pytest.mark.slow, pytest.mark.mpi]),
    ],
)
def test_leaving_out_sites_equals_a_loop_of_train_and_evaluate(flags, ranks, files, ppdm, tmp_path):
    assert_equals_the_loop(ppdm, files, flags, tmp_path, ranks)


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.parametrize("method", ["linear", "committee"])
def test_the_same_on_the_four_hospitals(method, shared_data, ppdm, tmp_path):
    files = sorted((shared_data / "heart/flamby").glob("train-*.csv"))
    assert_equals_the_loop(ppdm, files, ["--method", method, "--categorical", "cp"], tmp_path, ranks=4)


@pytest.mark.slow
def test_k_folds_keep_a_patients_visits_together(write, ppdm):
    """The labels are coin flips, so only another visit of the same patient can tell one."""
    rng = np.random.default_rng(0)
    people = (
        pd.DataFrame(rng.normal(size=(90, 25)))
        .add_prefix("x")
        .assign(patient=range(90), y=rng.choice(["a", "b"], 90))
    )
    visits = pd.concat([people] * 3, ignore_index=True)
    visits["x0"] += 0.01 * rng.normal(size=len(visits))
    flags = [
        *write([visits[site::4] for site in range(4)]),
        *LINEAR,
        "--ridge",
        0.001,
        "--folds",
        4,
        "--json",
    ]
    grouped = ppdm("validate", *flags, "--group", "patient").json
    assert (grouped["rows"], grouped["folds"]) == (270, 4)
    assert (
        grouped["auc"]
        < 0.6
        < 0.65
        < ppdm("validate", *flags, "--drop", "patient", "--accept", "patient").json["auc"]
    )


@pytest.mark.slow
def test_a_site_with_no_rows_left_sits_a_fold_out(write, ppdm):
    frames = [patients(1, 9), *(patients(60, site) for site in range(3))]
    found = ppdm("validate", *write(frames), *LINEAR, "--folds", 3, "--json").json
    assert (found["rows"], found["per_site"][0]["withheld"]) == (180, True)


@pytest.mark.slow
def test_a_class_that_only_the_site_left_out_has_counts_as_errors(write, ppdm):
    frames = [patients(60, site) for site in range(3)]
    frames[2].loc[:9, "y"] = "dead"
    found = ppdm("validate", *write(frames), *LINEAR, "--folds", "sites", "--json").json
    assert (found["classes"], found["recall"]["dead"]) == (["dead", "fine", "sick"], 0)
    assert found["recall"]["sick"] > 0.5


@pytest.mark.parametrize("tiny", [0, 2])
def test_a_tiny_site_is_no_fold_and_leaves_no_trace(tiny, write, ppdm):
    frames, flags = [patients(60, site) for site in range(3)], [*LINEAR, "--folds", "sites", "--json"]
    without = ppdm("validate", *write(frames), *flags).json
    frames.insert(tiny, patients(30, 9))
    frames[tiny].loc[3:, "y"] = None
    done = ppdm("validate", *write(frames), *flags)
    assert f"site {tiny}: this site sits out" in done.stderr
    found = done.json
    assert found["per_site"].pop(tiny) == {"site": tiny, "withheld": True}
    assert [part["auc"] for part in found["per_site"]] == [part["auc"] for part in without["per_site"]]
    assert (found["sites"], found["rows"], found["brier"]) == (4, 180, without["brier"])


def test_leaving_out_sites_leads_with_the_figure_within_them(write, ppdm):
    """A site with many events is predicted from those with few, which lowers the AUC over all rows."""
    frames = [patients(150, site) for site in range(3)]
    for frame, cut in zip(frames, (-1.5, 0, 1.5), strict=True):
        frame["y"] = 1 * (0.5 * frame.a + np.random.default_rng(5).logistic(size=150) > cut)
    flags = [*write(frames), *LINEAR, "--folds", "sites"]
    found = ppdm("validate", *flags, "--json").json
    within = found["auc_within_sites"]
    assert within == pytest.approx(np.mean([part["auc"] for part in found["per_site"]]))
    assert within > found["auc"] + 0.1
    assert ppdm("validate", *flags, "--no-per-site").stdout.splitlines()[2].startswith("AUC within sites 0.")


def test_a_number(write, ppdm, tmp_path):
    frames = [patients(50, site) for site in range(3)]
    files = write([frame.assign(y=100 + 3 * frame.a + np.sin(9 * frame.b)) for frame in frames])
    flags = [*LINEAR, "--task", "regress"]
    assert 0.9 < ppdm("validate", *files, *flags, "--folds", "sites", "--json").json["r2"] < 0.97
    ppdm("train", *files[1:], *flags, "-o", tmp_path / "m.h5")
    y, predicted = pd.read_csv(files[0]).y, predictions(ppdm, tmp_path / "m.h5", files[0]).prediction
    found = ppdm("evaluate", tmp_path / "m.h5", files[0], "--by", "sex", "--json").json
    expected = [
        f(y, predicted) for f in (peer.root_mean_squared_error, peer.mean_absolute_error, peer.r2_score)
    ]
    assert [found["rmse"], found["mae"], found["r2"]] == pytest.approx(expected, rel=1e-3)
    assert f"{found['rmse']:#.4g}" in ppdm("evaluate", tmp_path / "m.h5", files[0], "--by", "sex").stdout


def predictions(ppdm, *arguments):
    return pd.read_csv(io.StringIO(ppdm("predict", *arguments).stdout))


def test_thresholds_subgroups_and_names(files, ppdm, tmp_path):
    model, frame = tmp_path / "m.h5", pd.concat(map(pd.read_csv, files), ignore_index=True)
    ppdm("train", *files, *LINEAR, "-o", model)
    frame.to_csv(tmp_path / "all.csv", index=False)
    decision = ["--threshold", 0.3, "--positive", "fine"]
    predicted = predictions(ppdm, model, tmp_path / "all.csv", *decision)
    assert ((predicted.prediction == "fine") == (predicted.probability_fine >= 0.3)).all()
    hits = predicted.prediction == frame.y

    done = ppdm(
        "evaluate", model, *files, *decision, "--by", "sex", "--names", "n,e,s,w", "-o", tmp_path / "r.json"
    )
    found = json.loads((tmp_path / "r.json").read_text())
    assert found["sensitivity"] == pytest.approx(hits[frame.y == "fine"].mean())
    assert {part["subgroup"]: part["accuracy"] for part in found["subgroups"]} == pytest.approx(
        hits.groupby(frame.sex).mean().to_dict()
    )
    assert [line.split()[0] for line in done.stdout.splitlines()[1:6]] == ["n", "e", "s", "w", "all"]

    quartiles = ppdm("evaluate", model, *files, "--by", "b", "--json").json["subgroups"]
    assert [part["rows"] for part in quartiles] == pytest.approx([87.5] * 4 + [10], abs=6)
    cut = float(quartiles[0]["subgroup"].removeprefix("up to "))
    assert quartiles[0]["rows"] == (frame.b <= cut).sum()


@pytest.mark.parametrize("limit", [{"allow": ["masked", "public", "rate"]}, {"min_sites": 3}])
def test_a_policy_treats_a_site_left_out_as_unmasked(limit, files, ppdm, tmp_path):
    (policy := tmp_path / "policy.json").write_text(json.dumps({"version": 1, **limit}))
    flags = [*files, *LINEAR, "--policy", policy, "--json"]
    review = ppdm("validate", *flags, "--folds", "sites", "--dry-run", check=False)
    refused = [each["topic"] for each in review.json["releases"] if each["refused_by"]]
    assert (review.returncode, refused, review.json["remedy"]) == (
        2,
        ["each site's part of the totals"],
        "--folds 5",
    )

    sent = []
    run = api.RunOptions(policy_file=policy, on_send=sent.append)
    with pytest.raises(ValueError, match="each site's part"):
        api.validate(api.Sources(files), api.Settings(method="linear"), run, folds="sites")
    assert {message.topic for message in sent} == {"settings", "consent"}
    assert ppdm("validate", *flags, "--folds", 2).json["auc"] > 0.7


@pytest.mark.slow
def test_the_ledger_says_what_leaving_out_sites_reveals(files, ppdm, tmp_path):
    files = files[1:]
    found = ppdm(
        "validate", *files, *LINEAR, "--folds", "sites", "--ledger", tmp_path / "ledger", "--json"
    ).json
    assert any("shows every site's own sums" in sentence for sentence in found["disclosure"][:2])
    assert "as if they had not been masked" in " ".join(ppdm("audit", tmp_path / "ledger").stdout.split())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--folds", 1], "from 2 to 100, or sites"),
        (["--folds", 90], "too few different rows for 90 folds"),
        (["--threshold", 1], "below 1"),
        (["--positive", "ill"], "must be 'fine' or 'sick'"),
        (["--by", "ward"], "--by"),
        (["--label", "sex", "--threshold", 0.5], "needs a model of two classes"),
        (["--folds", "sites", "--privacy", "chunks"], "chunks"),
        (["--epsilon", 1], "cannot be private"),
    ],
)
def test_what_cannot_work_is_refused(flags, words, files, ppdm):
    done = ppdm("validate", *files, *flags, check=False)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_results_never_replace_an_input(files, ppdm):
    before = files[0].read_bytes()
    assert ppdm("validate", "-o", *files, *LINEAR, check=False).returncode == 2
    assert files[0].read_bytes() == before
