import os
import subprocess
import sys
from pathlib import Path

from examples import support
from integrations_tests.crewai_agents.harness import summarize_receipts
from mizan import Guard

ROOT = Path(__file__).parents[2]
EXPECTED = [
    ("lookup_order", "allowed", "ok"),
    ("refund", "blocked", None),
    ("refund", "allowed", "ok"),
]


def test_example_runs_and_records_receipts(tmp_path):
    process = subprocess.run(
        [sys.executable, ROOT / "examples" / "crewai_agent.py"],
        env=os.environ | {"MIZAN_HOME": str(tmp_path / "home")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert support.ANSWER in process.stdout
    assert summarize_receipts(Guard(home=tmp_path / "home").receipts()) == [
        *EXPECTED,
        (None, "allowed", None),
    ]
