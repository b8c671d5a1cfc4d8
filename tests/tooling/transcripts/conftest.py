import json

import pytest

from tests.tooling.transcripts.transcripts import Claude, Hermes, OpenClaw, OpenClawFile


@pytest.fixture(autouse=True)
def isolate_host_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "HERMES_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=[Claude, Hermes, OpenClaw, OpenClawFile])
def transcript(request):
    return request.param("source")


@pytest.fixture
def run_import(cli):
    def import_transcript(transcript):
        result = cli("import", transcript.host, transcript.root, "--home", ".mizan", "--json")
        assert result.status == 0, result
        return json.loads(result.out)[transcript.host]

    return import_transcript
