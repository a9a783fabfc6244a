"""Runs the commands of docs/study.md, and compares what they print with what the page quotes."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROOT, find_mpiexec, finish, start
from tests.report.test_pages import Page


def blocks(language):
    return re.findall(
        f"```{language}\n(.*?)```", (ROOT / "docs/study.md").read_text(encoding="utf-8"), re.DOTALL
    )


def make_up_files(folder):
    """Files of the institutions' form, for where the real ones are not at hand."""
    rng = np.random.default_rng(0)
    ranges = {
        "time": (5, 900),
        "status": (1, 3),
        "age": (40, 80),
        "sex": (1, 3),
        "ph.ecog": (0, 3),
        "wt.loss": (-9, 40),
    }
    for site in range(4):
        frame = pd.DataFrame({name: rng.integers(*ends, 60) for name, ends in ranges.items()})
        frame.loc[:-site, "ph.ecog"] = np.nan  # as in the real files, one patient lacks it
        frame.to_csv(folder / f"site-{site:02}.csv", index=False)


@pytest.mark.slow
@pytest.mark.mpi
def test_the_page_goes_from_the_raw_files_to_a_report(ppdm, tmp_path):
    real = os.environ.get("PPDM_DATA")
    if real:
        shutil.copytree(
            Path(real, "survival", "lung"), tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        tmp_path.chmod(0o700)
    else:
        make_up_files(tmp_path)
    path = os.pathsep.join(
        [str(Path(find_mpiexec()).parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    done = finish(start(["bash", "-ec", "".join(blocks("sh"))], {"PATH": path}, tmp_path), 230)
    assert done.returncode == 0, done.stderr

    report, plan, table = (
        Page((tmp_path / f"{name}.html").read_text(encoding="utf-8"))
        for name in ("results/report", "plan", "table-1")
    )
    assert {
        "cohort-curves",
        "cohort-table-one",
        "adjusted-ratios",
        "adjusted-coefficients",
    } < report.texts.keys()
    assert "sex = female" in report.within("cohort-table-one", "th")
    assert plan.says("analyses", "ph.ecog is not missing") and table.says("curves", "Log-rank test")
    if real:
        for line in "".join(blocks("text")).splitlines():
            assert line in done.stdout + done.stderr

    study = tmp_path / "study.toml"
    study.write_text(re.sub("where = .*", "", study.read_text()))
    refused = ppdm("run", study, *sorted(tmp_path.glob("site-*.csv")), "-o", tmp_path / "other", check=False)
    assert "'cohort', 'adjusted' differ by too few rows" in refused.stderr
