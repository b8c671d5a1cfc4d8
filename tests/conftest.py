from typing import NamedTuple

import pytest
from hypothesis import settings

from mizan import Guard
from mizan.cli import main
from tests.helpers import POLICY

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def guard(tmp_path, request):
    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    return Guard(POLICY, home=tmp_path / ".mizan", sync=False)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capsys.readouterr())

    return run
