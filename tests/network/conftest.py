import os

import pytest

from tests.brokers import Mosquitto, Study


@pytest.fixture(autouse=True)
def no_proxy_or_login(monkeypatch):
    """Whatever the machine has set must not take a test's traffic off loopback."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("PPDM_BROKER_"):
            monkeypatch.delenv(name)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "keys")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running
