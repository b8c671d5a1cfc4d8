import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_agent_example_runs_offline(tmp_path):
    process = subprocess.run(
        [sys.executable, ROOT / "examples/openai_agent.py"],
        env=os.environ | {"MIZAN_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert [line.split()[:2] for line in process.stdout.splitlines()[1:]] == [
        ["allowed", "lookup_order"],
        ["blocked", "refund"],
        ["allowed", "refund"],
        ["allowed", "answer"],
    ]


def test_governed_deploy_example():
    command = [sys.executable, ROOT / "examples/governed_deploy.py"]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert [" ".join(line.split()[:5]) for line in process.stdout.splitlines()] == [
        "blocked: BoardApproved ScanPassed",
        "blocked: BoardApproved",
        "refused: An agent cannot approve.",
        "approved: approved",
        "allowed: ALLOW",
        "spent: True",
        "replayed: The certificate is spent,",
    ]
