import json
from pathlib import Path

import pytest

from mizan import Guard

POLICY = {
    "default": "allow",
    "rules": [
        {"tool": "refund", "when": "args.amount > 500", "action": "block", "reason": "Too much."},
        {"tool": "wire", "action": "hold"},
        {"tool": "read", "action": "allow", "grants": {"Tainted": "true"}},
        {"tool": ["ask", "send"], "when": "'Tainted' in facts", "action": "block"},
        {"tool": "drop", "action": "block"},
        {"id": "ask", "tool": "ask", "action": "allow", "limit": {"calls": 1, "per": "run"}},
    ],
}


@pytest.fixture
def guard():
    """Return a guard with the policy and home directory that the gateway discovers."""
    Path("mizan.yaml").write_text(json.dumps(POLICY))
    return Guard("mizan.yaml")


@pytest.fixture
def failing_check_options(guard, monkeypatch):
    """Return gateway options for a policy whose slow result check always raises."""
    Path("site/x-1.dist-info").mkdir(parents=True)
    Path("site/x-1.dist-info/METADATA").write_text("Name: x\nVersion: 1\n")
    Path("site/x-1.dist-info/entry_points.txt").write_text("[mizan.extensions]\nx = x:Broken\n")
    Path("site/x.py").write_text(
        "import time\nclass Broken:\n    def after(self, call, result): time.sleep(0.2); 1 / 0"
    )
    Path("checked.yaml").write_text("{default: allow, extensions: [x]}")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    return "--policy", "checked.yaml"


@pytest.fixture
def get_outcomes(guard):
    return lambda: [
        (r["subject"]["tool"], r["execution"] and r["execution"]["observed_status"])
        for r in guard.receipts()
        if r["kind"] == "call"
    ]
