"""Suspect data at one site ends a study at all of them."""

import os

import pytest

from tests.brokers import MOSQUITTO
from tests.helpers import finish
from tests.jobs.test_suspect_data import hospital


@pytest.mark.slow
@pytest.mark.skipif(not (MOSQUITTO or os.environ.get("CI")), reason="needs Debian's mosquitto")
def test_over_a_broker_all_sites_stop_together_and_only_one_sees_the_figures(tmp_path, study, broker):
    for site in range(len(study.keys)):
        frame = hospital(site)
        frame.assign(weight=frame.weight * (1000 if site == 1 else 1)).to_csv(
            tmp_path / f"{site}.csv", index=False
        )
    train = ["train", "--method", "linear", "-o", tmp_path / "m.h5"]
    sites = [study.start(broker, site, *train, tmp_path / f"{site}.csv") for site in range(len(study.keys))]
    for site, done in enumerate(map(finish, sites)):
        assert done.returncode == 2 and "site 1" in done.stderr
        assert ("times larger" in done.stderr) == (site == 1)
    assert not (tmp_path / "m.h5").exists()
