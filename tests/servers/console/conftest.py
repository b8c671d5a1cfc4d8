import pytest

from tests.servers.console.server import Console


@pytest.fixture
def console(request):
    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    with Console() as console:
        yield console
