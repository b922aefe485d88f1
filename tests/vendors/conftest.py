import ssl
from contextlib import closing

import pytest

from tests.helpers import self_signed
from tests.live.conftest import spawn  # noqa: F401
from tests.vendors.servers import KEY, DatabentoHistory, DatabentoLive, Exchanges


@pytest.fixture
def exchanges():
    with closing(Exchanges()) as server:
        yield server


@pytest.fixture
def history(tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path / "vendor")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("DATABENTO_API_KEY", KEY)
    with closing(DatabentoHistory(context)) as server:
        yield server


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setenv("DATABENTO_API_KEY", KEY)
    with closing(DatabentoLive()) as server:
        yield server
