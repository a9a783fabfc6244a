"""`ppdm run`: the same results as its commands, one consent, resuming, and the limits across analyses."""

import json

import numpy as np
import pytest

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.jobs.study_file import read_study
from ppdm_mpi.study.settings import Settings
from tests.jobs.test_stats import save
from tests.report.test_pages import Page
from tests.study.test_table_one import cohort

STUDY = """
title = "A <b>trial</b>"
label = "died"
where = "age >= 45"

[[analysis]]
name = "cohort"
command = "stats"
by = "arm"

[[analysis]]
name = "model"
command = "train"
method = "linear"
drop = ["crp"]
no-per-site = true
"""
VOTES = {"progress of the study", "small groups", "readings"}
COMMON = ["--label", "died", "--where", "age >= 45", "--json"]
LINEAR = ["--method", "linear", "--drop", "crp", "--no-per-site"]


@pytest.fixture
def files(tmp_path):
    return save([cohort(seed=site) for site in range(3)], tmp_path)


@pytest.fixture
def run(ppdm, tmp_path, files):
    def sitting(study, *flags, output="out", **how):
        (tmp_path / "study.toml").write_text(study)
        return ppdm("run", tmp_path / "study.toml", *files, "-o", tmp_path / output, *flags, **how)

    return sitting


@pytest.fixture
def summed(monkeypatch):
    """The topics of all sums of counts, which every analysis begins with."""
    topics, inner = set(), Federation.sum_counts
    monkeypatch.setattr(Federation, "sum_counts", lambda *given: topics.add(given[1].topic) or inner(*given))
    return topics


def analyses(*entries):
    return 'label = "died"\n' + "".join(f"[[analysis]]\ncommand = {entry}\n" for entry in entries)


@pytest.mark.parametrize("ranks", [None, pytest.param(3, marks=[pytest.mark.mpi, pytest.mark.slow])])
def test_each_result_is_its_commands_after_one_consent(run, ppdm, files, tmp_path, ranks):
    found = run(STUDY, "--json", "--ledger", tmp_path / "ledger", ranks=ranks).json["analyses"]
    table = ppdm("stats", *files, *COMMON, "--by", "arm").json
    assert found["cohort"]["groups"] == table["groups"]
    assert found["cohort"]["smd"] == pytest.approx(table["smd"], rel=1e-12)
    model = ppdm("train", *files, *COMMON, *LINEAR, "-o", tmp_path / "model.h5").json
    assert found["model"]["coefficients"] == model["coefficients"]
    lines = (tmp_path / "ledger/site-001.jsonl").read_text().splitlines()
    assert [json.loads(line).get("release") for line in lines].count("consent") == 2  # there and back
    page = Page((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert page.within(None, "h1") == ["A <b>trial</b>"]
    assert {"cohort-table-one", "model-coefficients", "disclosure"} < page.texts.keys()


def test_it_goes_on_where_it_stopped_and_never_mixes_two_studies(run, files, summed, tmp_path):
    failed = run(STUDY + 'positive = "maybe"', check=False)
    assert failed.returncode == 2 and "in the analysis 'model'" in failed.stderr
    summed.clear()
    assert run(STUDY, "--json").json["resumed"] == ["cohort"] and "counts by group" not in summed
    summed.clear()
    assert "of 'cohort', 'model', and since" in run(STUDY.replace("45", "46"), check=False).stderr
    files[2].write_text("".join(files[2].read_text().splitlines(True)[:-1]))
    assert "of 'cohort', 'model', and since" in run(STUDY, check=False).stderr
    assert summed == {"progress of the study"}


@pytest.mark.slow
def test_a_kernel_model_and_its_validation_share_a_sitting_and_a_checkpoint(run, ppdm, files, tmp_path):
    study = 'method = "pooled"\nsigma = 3\n' + analyses('"train"', '"validate"\nfolds = "sites"\nby = "arm"')
    found = run(study, "--json", "--checkpoint", tmp_path / "saved").json["analyses"]
    flags = ["--label", "died", "--method", "pooled", "--sigma", 3, "--folds", "sites", "--json"]
    assert found["validate-2"]["auc"] == ppdm("validate", *files, *flags).json["auc"]
    (tmp_path / "out/train-1.h5").unlink()
    again = run(study, "--json", "--checkpoint", tmp_path / "saved")
    assert "resuming from the checkpoint" in again.stderr
    assert again.json["analyses"]["train-1"]["validation"] == found["train-1"]["validation"]


def test_a_key_implies_its_method_as_a_flag_does(tmp_path, files):
    (tmp_path / "study.toml").write_text(analyses('"train"', '"train"\ncombiner = "rn"'))
    asked = read_study(tmp_path / "study.toml", Sources(files)).analyses
    assert [each.settings.method for each in asked] == [Settings().method, "committee"]


def where(*filters, command='"stats"'):
    return [f'{command}\nwhere = "{text}"' for text in filters]


MODEL = '"train"\nmethod = "linear"'


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (where("mark >= 0", "mark >= 2"), "'stats-1', 'stats-2' differ by too few rows:"),
        (where("mark >= 0", "mark < 200", "mark > 201"), "'stats-1', 'stats-2', 'stats-3' differ"),
        (['"stats"\nby = "arm"', *where("arm == control and mark > 5")], "differ by too few rows:"),
        (where("mark >= 0", "crp is not missing and mark > 1"), "that have a value in 'crp'"),
        (where("mark >= 0", "mark >= 20"), "for the 6 columns that they share"),
        (where("mark < 45", "mark < 30"), "for the 6 columns"),
        (where("mark >= 0", "mark < 150", "mark > 170 and mark < 300", "mark >= 300"), "'stats-4' differ"),
        (['"stats"\nby = "arm"', *where("arm == control and mark > 40")], "for the 6 columns"),
        (where("mark >= 0", "smoker == 1 and mark > 5", command=MODEL), "a certain value of 'smoker'"),
        (['"train"\nformula = "died ~ age + I(mark > 201)"', *where("mark >= 200")], "too few rows:"),
        ([MODEL, '"validate"\nmethod = "linear"\nfolds = "sites"'], "a certain value of 'stage'"),
    ],
    ids=[
        "two",
        "three",
        "group",
        "gaps",
        "means",
        "small",
        "bands",
        "most of a group",
        "flag",
        "formula",
        "merged at one site",
    ],
)
def test_analyses_that_isolate_rows_are_refused_before_any_is_summed(run, summed, tmp_path, entries, cause):
    frames = [cohort(seed=site).assign(mark=np.arange(150) * 3.0 + site) for site in range(3)]
    frames[0].loc[0, "smoker"] = 1
    if "sites" in entries[-1]:
        for frame, rows in zip(frames, (2, 20, 20), strict=True):
            frame.loc[: rows - 1, "stage"] = "IV"
    save(frames, tmp_path)
    done = run('accept = "mark"\n' + analyses(*entries), check=False)
    assert done.returncode == 2 and cause in done.stderr
    assert summed <= VOTES and not (tmp_path / "out").exists()


def test_subgroups_that_cross_or_are_small_are_allowed(run, tmp_path):
    save([cohort(60, site) for site in range(3)], tmp_path)
    run(analyses('"stats"\nby = "arm"', *where("arm == control", "age >= 60", "age >= 70")))


def test_tiny_sites_that_will_sit_out_hide_nothing(run, tmp_path):
    frames = [cohort(rows, site).assign(mark=np.arange(rows) % 2) for site, rows in enumerate((150, 12, 12))]
    frames[0]["mark"] = np.arange(150) < 2
    save([frame.astype({"mark": int})[["age", "mark", "died"]] for frame in frames], tmp_path)
    assert "differ by too few rows" in run(analyses(*where("mark >= 0", "mark == 0")), check=False).stderr


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ("title = ", "is not TOML"),
        ("label = 'died'", "list the analyses"),
        (analyses('"predict"'), "needs a command"),
        (analyses('"train"\nmethd = "linear"'), "did you mean 'method'?"),
        (analyses('"train"\nridge = -1'), "in the analysis 'train-1': ridge must be"),
        (analyses('"train"\nepsilon = 1'), "no guarantee"),
        (analyses('"stats"\nmin-rows = 1'), "give --min-rows to the command"),
        (analyses('"stats"\ndelimiter = ";"'), "belongs at the top"),
        (analyses('"stats"\nby = ["arm"]'), "takes a word or a number"),
        (analyses('"stats"\nname = "../up"'), "fit for a file"),
        (analyses('"stats"', '"stats"\nby = "arms"'), "in the analysis 'stats-2': --by: there is no column"),
    ],
)
def test_a_faulty_study_is_refused_before_any_row_is_summed(run, summed, study, cause):
    done = run(study, check=False)
    assert done.returncode == 2 and cause in done.stderr
    assert summed <= VOTES


def test_a_dry_run_writes_a_page_for_the_officer(run, ppdm, files, summed, tmp_path):
    def page():
        return Page((tmp_path / "plan.html").read_text(encoding="utf-8"))

    planned = run(STUDY, "--dry-run", "--json", output="plan.html").json
    assert {each["sentence"] for each in planned["releases"]} <= set(page().within("releases", "td"))
    assert page().says("analyses", "age >= 45") and "crp" in page().within("analyses", "bdi")
    assert page().says("exposed", "not encrypted") and page().says("detail", "at least 5 such records")

    plan = ["--dry-run", "-o", tmp_path / "plan.html"]
    ppdm("train", *files, "--label", "died", "--modules", "exact", "--allow-row-sharing", *plan)
    assert page().says("summary", "would send individual records") and page().says("detail", "are lifted")
    (tmp_path / "schema.json").write_text('{"columns": {"age": "number"}}')
    ppdm("stats", *files, "--no-label", "--schema", tmp_path / "schema.json", "--epsilon", 1, *plan)
    assert page().says("detail", "differentially private with ε = 1")
    (tmp_path / "policy.json").write_text('{"version": 1, "min_sites": 4}')
    refused = ppdm("dictionary", "fit", *files, "--policy", tmp_path / "policy.json", *plan, check=False)
    assert refused.returncode == 2 and page().says("releases", "Refused by the policy of site 0")
    assert not summed
    assert "is a ppdm plan file" in ppdm("stats", *files, "-o", tmp_path / "plan.html", check=False).stderr
