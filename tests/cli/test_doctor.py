import json
from pathlib import Path

import pytest

from mizan import Guard
from mizan.cli import doctor
from mizan.tooling.doctor import frameworks
from tests.helpers import outcomes, output_of, record, sql


@pytest.fixture
def skip_framework_probes(monkeypatch):
    monkeypatch.setattr(doctor, "diagnose_frameworks", list)


def get_states(cli, *arguments):
    return [
        (finding["area"], finding["state"])
        for finding in json.loads(cli("doctor", "--json", *arguments).out)
    ]


def test_doctor_creates_no_files(skip_framework_probes, cli):
    assert cli("doctor").status == cli("doctor", "--fix").status == 0
    assert list(Path().iterdir()) == []


def test_doctor_repairs_only_with_fix(skip_framework_probes, database, cli):
    Path("mizan.yaml").write_text("default: allow")
    guard = Guard()
    record(guard)
    output_of("import os, mizan; a = mizan.Guard().begin(mizan.Call('pay', {})); os._exit(0)")
    (key := guard.home / "signing-key.json").chmod(0o644)
    (guard.home / ".gitignore").unlink()
    expected = [("home", "failed"), ("home", "warning"), ("calls", "warning")]
    assert [finding for finding in get_states(cli) if finding[1] != "ok"] == expected
    assert (cli("doctor").status, outcomes(guard)) == (1, ["ok"])
    assert [finding for finding in get_states(cli, "--fix") if finding[1] != "ok"] == [
        (area, "fixed") for area, _ in expected
    ]
    assert (key.stat().st_mode & 0o077, outcomes(guard)) == (0, ["ok", "unknown"])
    assert {state for _, state in get_states(cli)} == {"ok"}


@pytest.mark.parametrize(
    ("area", "corrupt"),
    [
        ("policy", lambda: Path("mizan.yaml").write_text("rules: [{tool: a}]")),
        ("keys", lambda: Path(".mizan/data-key.json").unlink()),
        ("keys", lambda: Path(".mizan/signing-key.json").write_text("{")),
        ("store", lambda: sql("UPDATE receipts SET document = replace(document, 'search', 'x')")),
    ],
)
def test_doctor_reports_unrepairable_failure(skip_framework_probes, guard, cli, area, corrupt):
    record(guard)
    corrupt()
    assert (area, "failed") in get_states(cli, "--fix")
    assert cli("doctor", "--fix").status == 1


def test_doctor_detects_adapter_that_runs_blocked_call(cli, monkeypatch):
    monkeypatch.setattr(frameworks, "_PACKAGES", {"langgraph": "langgraph.probe"})
    code = "import mizan.adapters.langgraph.node as n\nn.execute = lambda *a: a[3](a[2])"
    Path("sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    result = cli("doctor")
    assert (result.status, "a blocked call RAN" in result.out) == (1, True)
    monkeypatch.setattr(frameworks, "_get_minimum_version", lambda package: "99")
    assert "too old" in cli("doctor").out


@pytest.mark.parametrize("seq", [0, 2])
def test_doctor_detects_missing_receipt(skip_framework_probes, guard, cli, seq):
    for _ in range(5):
        record(guard)
    sql("DELETE FROM receipts WHERE seq = ?", seq)
    assert ("store", "failed") in get_states(cli)
