"""A few of the fault benchmark's cases."""

import sys

import numpy as np
import pytest

from tests.interruptions import COMMANDS, Job, write_sites

pytestmark = [pytest.mark.mpi, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", COMMANDS)
def test_a_killed_job_fails_and_resumes_to_the_uninterrupted_result(kind, tmp_path):
    job = Job(kind, write_sites(tmp_path, rows=150), tmp_path)
    case = job.kill_and_resume(np.random.default_rng(len(kind)), once_saved=True)
    assert case["status"] != 0 and case["difference"] == 0
    assert case["saved"] and case["messages"] < 1, "the run started from scratch"
