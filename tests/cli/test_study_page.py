"""Runs the commands of docs/study.md, and compares what they print with what the page quotes."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT, find_mpiexec, finish, start
from tests.report.test_pages import Page

SITES = ("cleveland", "hungarian", "switzerland", "va")


def blocks(language):
    return re.findall(
        f"```{language}\n(.*?)```", (ROOT / "docs/study.md").read_text(encoding="utf-8"), re.DOTALL
    )


def make_up_files(folder):
    """Files of the hospitals' form, for where the real ones are not at hand."""
    rng = np.random.default_rng(0)
    ranges = [(30, 80), (0, 2), (1, 5), (90, 180), (120, 400), (0, 2), (0, 3), (80, 200), (0, 2), (0, 5)]
    for site in SITES:
        cells = rng.integers(*np.transpose([*ranges, (1, 4), (0, 4), (3, 8), (1, 5)]), (120, 14))
        cells[:, -1] *= cells[:, 0] + 10 * rng.logistic(size=120) > 55
        gaps = rng.random(cells.shape) < 0.03
        gaps[:, [0, 1, -1]] = False  # as in the real files, age, sex and the label are always there
        text = np.where(gaps, "?", cells.astype(str))
        np.savetxt(folder / f"processed.{site}.data", text, "%s", ",")


@pytest.mark.slow
@pytest.mark.mpi
def test_the_page_goes_from_the_raw_files_to_a_report(tmp_path):
    real = os.environ.get("PPDM_DATA")
    if real:
        for site in SITES:
            shutil.copy(Path(real, "heart", f"processed.{site}.data"), tmp_path)
    else:
        make_up_files(tmp_path)
    path = os.pathsep.join(
        [str(Path(find_mpiexec()).parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    done = finish(start(["bash", "-ec", "".join(blocks("sh"))], {"PATH": path}, tmp_path), 230)
    assert done.returncode == 0, done.stderr

    page = Page((tmp_path / "heart.html").read_text(encoding="utf-8"))
    assert {"by-sites", "by-subgroups", "roc", "calibration", "coefficients"} < page.texts.keys()
    assert {"female", "male"} < set(page.within("by-subgroups", "td"))
    assert (tmp_path / "flagged.csv").read_text().startswith("prediction,")
    if real:
        for line in "".join(blocks("text")).splitlines():
            assert line in done.stdout + done.stderr
