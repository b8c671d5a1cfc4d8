import pytest

from integrations_tests.clients.provider import Provider
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY


@pytest.fixture(scope="session")
def _session_provider():
    with Provider() as provider:
        yield provider
        provider.shutdown()


@pytest.fixture
def provider(_session_provider):
    _session_provider.script_turns([])
    return _session_provider


@pytest.fixture(params=["chat", "responses", "messages"])
def api_format(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["non-streamed", "streamed"])
def is_streamed(request):
    return request.param


@pytest.fixture
def guard():
    return Guard(POLICY, sync=False)
