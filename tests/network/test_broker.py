"""Sites that reach each other only through a real mosquitto."""

import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, PeerFailed
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.run import run_sites
from ppdm_mpi.network.mqtt.address import PASSWORD, PASSWORD_FILE, USER
from tests.broker_site import add_up
from tests.brokers import MOSQUITTO, Mosquitto, Study, in_threads
from tests.helpers import declare, finish

pytestmark = pytest.mark.skipif(not (MOSQUITTO or os.environ.get("CI")), reason="needs Debian's mosquitto")
slow = pytest.mark.slow
SCRIPT = ("-m", "tests.broker_site")


@pytest.mark.parametrize("scheme", ["mqtts", pytest.param("wss", marks=slow)])
def test_a_large_sum_over_tls(tmp_path, study, scheme):
    parts = np.random.default_rng(0).integers(1 << 40, size=(3, 20_000))
    with Mosquitto(tmp_path, scheme=scheme) as broker:
        totals = study.run(broker, lambda fed: fed.sum_counts(declare("parts"), parts[fed.site.index]))
    np.testing.assert_array_equal(totals, [parts.sum(axis=0)] * 3)


def alone(options):
    with pytest.raises(Exception) as raised:
        run_sites(3, add_up, RunOptions(**options))
    return raised.value


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_certificate_must_be_trusted_and_for_this_host(tmp_path, study, scheme):
    with Mosquitto(tmp_path, scheme=scheme) as broker:
        options = study.options(broker, 0)
        for wrong in ({"ca": None}, {"broker": broker.url.replace("127.0.0.1", "localhost")}):
            error = alone(options | wrong)
            assert isinstance(error, InputError) and "certificate that cannot be verified" in str(error)


@slow
def test_a_password_comes_from_the_environment_or_a_file(tmp_path, study, monkeypatch):
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "site", "open sesame"], check=True)
    (tmp_path / "password").write_text("open sesame\n")
    with Mosquitto(
        tmp_path, f"password_file {tmp_path / 'users'}", scheme="mqtts", anonymous=False
    ) as broker:
        monkeypatch.setenv(USER, "site")
        monkeypatch.setenv(PASSWORD, "hunter2")
        error = alone(study.options(broker, 0))
        assert "refused the login" in str(error) and "hunter2" not in str(error)
        monkeypatch.setenv(PASSWORD_FILE, str(tmp_path / "password"))
        assert study.run(broker, add_up) == [6] * 3


@slow
def test_a_site_says_whom_it_waited_for_in_vain_or_that_there_is_no_broker(tmp_path, study, capfd):
    with Mosquitto(tmp_path) as broker:
        error = alone(study.options(broker, 1) | {"wait": 1})
    assert "site 0 (cleveland), site 2 (zurich) did not join within 1 s" in str(error)
    shown = capfd.readouterr().err
    assert study.fingerprint in shown and "Waiting for site 0 (cleveland), site 2 (zurich)" in shown
    assert "cannot reach the broker" in str(alone(study.options(broker, 1) | {"timeout": 1}))


def test_two_studies_with_the_same_names_share_a_broker(tmp_path, broker):
    studies, both_running = [Study(tmp_path / name) for name in "ab"], threading.Barrier(6, timeout=60)

    def run(number):
        async def program(fed):
            both_running.wait()
            return int(await fed.sum_counts(declare("numbers"), number + 1))

        return studies[number].run(broker, program)

    assert in_threads(run, 2) == [[3] * 3, [6] * 3]


@slow
def test_an_error_s_text_stays_at_its_site(study, broker):
    async def program(fed):
        if fed.site.index == 2:
            fed.site.enter("reading the files")
            raise InputError("the cell 'Jane Doe'", file="own.csv")
        return await add_up(fed)

    *others, own = study.run(broker, program)
    assert "Jane Doe" in str(own)
    for error in others:
        assert isinstance(error, PeerFailed) and error.status == 2 and "Jane" not in str(error)
        assert "site 2 (zurich) refused" in str(error) and "while reading the files" in str(error)


@slow
def test_a_site_that_hangs_is_named_and_a_broker_that_stays_away_is_blamed(tmp_path, study):
    async def lose_the_broker(fed):
        await add_up(fed)
        if fed.site.index == 0:
            broker.kill()
        return await add_up(fed)

    with Mosquitto(tmp_path) as broker:
        sites = [study.start(broker, site, "hang", program=SCRIPT) for site in range(3)]
        for done in map(finish, sites):
            assert done.returncode == 1 and "Error: site 1 (budapest)" in done.stderr
        errors = study.run(broker, lose_the_broker, timeout=3)
    assert all("has been out of reach" in str(error) for error in errors)


@slow
def test_200_megabytes_survive_a_paused_reader_and_a_restarted_broker(tmp_path, study):
    # This broker drops what a reader is more than 20 messages behind with.
    with Mosquitto(tmp_path, "max_queued_messages 20", scheme="mqtts") as broker:
        sites = [study.start(broker, site, "flood", program=SCRIPT) for site in range(3)]
        assert sites[1].stdout.readline() == "begun\n"
        sites[1].send_signal(signal.SIGSTOP)
        time.sleep(2)
        sites[1].send_signal(signal.SIGCONT)
        time.sleep(0.05)
        broker.kill()
        broker.start()
        for done in map(finish, sites):
            assert (
                done.returncode == 0 and done.stdout.endswith("6\n") and "The broker is back" in done.stderr
            )
