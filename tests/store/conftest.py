import pytest

from mizan.cli import doctor
from mizan.engine.recording import recorder


@pytest.fixture
def run_doctor(cli, monkeypatch):
    """Returns the failures that `mizan doctor` prints, without probing the frameworks."""
    monkeypatch.setattr(doctor, "diagnose_frameworks", list)

    def run(*arguments):
        lines = cli("doctor", *arguments).out.splitlines()
        return "\n".join(line for line in lines if line.startswith("failed"))

    return run


@pytest.fixture(autouse=True)
def isolate_backlogs(monkeypatch):
    """Keeps a receipt that a test left unwritten from being retried when pytest exits."""
    monkeypatch.setattr(recorder, "_recorders_with_backlog", set())
