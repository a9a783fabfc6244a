import pytest

from tests.brokers import Mosquitto, Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "keys")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running
