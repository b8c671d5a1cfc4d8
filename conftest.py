"""Every test runs offline, in a temporary directory and with a temporary HOME."""

import asyncio
import gc
import os
import tempfile
import traceback

import pytest

from tests.postgres import Server, find_bin_directory

# Frameworks read these, and write under HOME, as they are imported.
_import_home = tempfile.TemporaryDirectory(prefix="mizan-tests-")
ORIGINAL_HOME = os.environ.get("HOME", "")
_HOST_PREFIXES = (
    "CLAUDE_CONFIG",
    "CLAUDE_PROJECT",
    "HERMES_HOME",
    "OPENCLAW_HOME",
    "OPENCLAW_STATE",
)
_PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")
for _name in list(os.environ):
    if _name.startswith(
        ("MIZAN_", "XDG_", "OPENCLAW_CONFIG", *_HOST_PREFIXES, *_PROVIDER_PREFIXES)
    ):
        del os.environ[_name]
os.environ.update(
    HOME=_import_home.name,
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def original_home():
    """The real HOME, where package installers keep their settings and caches."""
    return ORIGINAL_HOME


@pytest.fixture(scope="session")
def needs():
    """Return a function that skips the test if a program is missing, or fails it in CI."""

    def needs(value, description):
        if not value:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                f"{description} is not installed"
            )
        return value

    return needs


@pytest.fixture(scope="session")
def postgres(needs):
    needs(find_bin_directory(), "PostgreSQL's server")
    with Server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database(request, monkeypatch):
    """Run the test on each backend. The setting applies to all guards and child processes."""
    if request.param == "postgres":
        monkeypatch.setenv("MIZAN_STORE", request.getfixturevalue("postgres").create_store_url())
    return request.param


@pytest.fixture
def waits_on_a_loop(monkeypatch):
    """The call stack of each SQLite access that would have blocked an event loop."""
    from mizan.store.sqlite import Sqlite

    stacks, get_connection = [], Sqlite._get_connection

    def record_connection(self):
        if asyncio._get_running_loop() is not None:
            stacks.append([frame.name for frame in traceback.extract_stack(limit=20)])
        return get_connection(self)

    monkeypatch.setattr(Sqlite, "_get_connection", record_connection)
    return stacks


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "postgres" in item.fixturenames:
            item.add_marker(pytest.mark.postgres)


def pytest_collection_finish():
    # The garbage collector would otherwise rescan every collected test and imported framework.
    gc.freeze()


def pytest_unconfigure():
    _import_home.cleanup()
