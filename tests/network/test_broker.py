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
from ppdm_mpi.network.mqtt.address import (
    CERTIFICATE_PASSWORD,
    PASSWORD,
    PASSWORD_FILE,
    USER,
    Address,
    Certificates,
)
from tests.broker_site import add_up
from tests.brokers import (
    MOSQUITTO,
    NAMES,
    Mosquitto,
    Proxy,
    Study,
    Wiretap,
    in_threads,
    write_client_certificate,
)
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


def guarded(folder, scheme, rules=lambda site: ["topic readwrite ppdm/#"]):
    """A broker that knows each site by its certificate and has an access list, and the sites' options."""
    own = [write_client_certificate(folder, name, b"pin" * (name == "zurich")) for name in NAMES]
    (folder / "trusted.pem").write_bytes(b"".join(each["cert"].read_bytes() for each in own))
    lines = [line for site, name in enumerate(NAMES) for line in (f"user {name}", *rules(site))]
    (folder / "access").write_text("\n".join([*lines, ""]))
    settings = [
        f"cafile {folder / 'trusted.pem'}",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    return Mosquitto(folder, *settings, f"acl_file {folder / 'access'}", scheme=scheme, anonymous=False), own


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_client_certificates_an_access_list_and_a_proxy(tmp_path, study, monkeypatch, scheme):
    def rules(site):
        return [f"topic {'read' if to == site else 'write'} ppdm/+/{to}" for to in range(3)]

    broker, own = guarded(tmp_path, scheme, rules)
    with broker, Proxy(broker) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert CERTIFICATE_PASSWORD in str(alone(study.options(broker, 2) | own[2]))
        monkeypatch.setenv(CERTIFICATE_PASSWORD, "pin")
        assert study.run(broker, add_up, own.__getitem__) == [6] * 3
        assert proxy.tunnels == 3 * (scheme == "wss")
        for stranger in ({}, write_client_certificate(tmp_path, "stranger")):
            error = alone(study.options(broker, 0) | stranger | {"timeout": 3})
            assert "--cert" in str(error)
    own[0]["cert_key"].chmod(0o644)
    assert "chmod 600" in str(alone(study.options(broker, 0) | own[0]))


def test_a_proxy_s_refusal_is_named_and_no_proxy_exempts_a_host(tmp_path, study, monkeypatch):
    with Mosquitto(tmp_path, scheme="wss") as broker, Proxy(broker) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("open%20sesame", "hunter2"))
        error = alone(study.options(broker, 0))
        assert isinstance(error, InputError) and "407" in str(error) and "hunter2" not in str(error)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert study.run(broker, add_up) == [6] * 3 and not proxy.tunnels


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (["topic read ppdm/#"], r"publish to the topic ppdm/\w+/1;"),
        (["topic read ppdm/#", "topic write ppdm/+/1"], r"publish to the topic ppdm/\w+/2;"),
        pytest.param(["topic write ppdm/#"], r"read the topic ppdm/\w+/0;", marks=slow),
    ],
)
def test_what_the_access_list_forbids_is_named_without_waiting_for_others(tmp_path, study, rules, cause):
    broker, own = guarded(tmp_path, "mqtts", lambda site: rules)
    with broker, pytest.raises(InputError, match=cause):
        run_sites(3, add_up, RunOptions(**study.options(broker, 0), **own[0], wait=20))


def test_a_broker_without_mqtt_5_will_do(study, broker):
    with Wiretap(broker, old=True) as old:
        assert study.run(old, add_up) == [6] * 3


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
def test_a_password_goes_in_the_clear_only_to_loopback(monkeypatch, scheme):
    monkeypatch.setenv(PASSWORD, "open sesame")
    for host in ("127.0.0.1", "localhost", "[::1]"):
        assert Address.parse(f"{scheme}://me@{host}", Certificates()).password == "open sesame"
    # Parsing connects to nothing.
    for host in ("broker.invalid", "192.0.2.1", "127.0.0.1.invalid"):
        with pytest.raises(InputError, match="in the clear"):
            Address.parse(f"{scheme}://me@{host}", Certificates())


def test_sites_see_the_study_that_they_join_and_who_is_in_another(study, broker, capfd):
    assert study.run(broker, add_up) == [6] * 3
    assert capfd.readouterr().err.count("joined the study 'heart': cleveland, budapest, zurich") == 3
    errors = study.run(broker, add_up, lambda site: {"study": "lung"} if site == 1 else {}, wait=2)
    assert all(isinstance(error, PeerFailed) for error in errors)
    assert "site 1 (budapest) [now in the study 'lung'] did not join" in str(errors[0])


def running(study, broker, *flags):
    sites = [study.start(broker, site, "go_on", *flags, program=SCRIPT) for site in range(3)]
    assert [site.stdout.readline() for site in sites] == ["begun\n"] * 3
    return sites


@slow
def test_a_killed_site_is_missed_at_once_and_a_terminated_one_tells_the_others(study, broker):
    first, killed, last = running(study, broker)
    killed.kill()
    assert any(line.startswith("Waiting for site 1 (budapest): no sign") for line in first.stderr)
    first.terminate()
    assert "interrupted while" in finish(first).stderr and finish(killed).returncode == -signal.SIGKILL
    done = finish(last, timeout=60)
    assert done.returncode == 1 and "site 0 (cleveland) was interrupted" in done.stderr


@slow
def test_a_site_that_sleeps_through_the_time_out_blames_nobody_else(study, broker):
    first, sleeper, last = running(study, broker, "--timeout=4")
    sleeper.send_signal(signal.SIGSTOP)
    try:
        assert all("site 1 (budapest) has died" in finish(site).stderr for site in (first, last))
    finally:
        sleeper.send_signal(signal.SIGCONT)
    assert "too late" in finish(sleeper).stderr.splitlines()[-1]
