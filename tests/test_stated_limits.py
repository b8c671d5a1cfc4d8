"""Checks that limits.py, docs/limits.md and the behaviour when a limit is exceeded agree."""

import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

from mizan.core import limits
from tests.past_limits import CASES, ROWS

pytestmark = pytest.mark.docs

ROOT = Path(__file__).parents[1]
_POSTGRES = "store/test_postgres.py::test_"
_CLIENTS = "../integrations_tests/clients/test_conversations.py"
TESTED_ELSEWHERE = {
    "The calls that a live": {
        "RUN_EVIDENCE_BYTES": "claims/test_live.py::test_a_long_run_is_weighed_on_its_newest_calls"
    },
    "A report's timelines": dict.fromkeys(
        ("REPORT_RUNS", "REPORT_STEPS"), "cli/test_report.py::test_a_long_log_keeps_what_needs"
    ),
    "A question that": {
        "QUESTION_CHARS": "servers/governance/test_server.py::test_a_person_is_never_shown_part"
    },
    "Following a client's": {"CONVERSATION_SECONDS": f"{_CLIENTS}::test_nor_does_the"},
    "The wait for PostgreSQL": {
        "RECONNECT_SECONDS": f"{_POSTGRES}an_outage_refuses_new_calls",
        "LEASE_SECONDS": f"{_POSTGRES}a_dead_hosts_call_is_sealed",
        "LOCK_IDLE_SECONDS": f"{_POSTGRES}a_stalled_holder_of_the_lock",
    },
}
NAMES_BY_ROW = ROWS | {row: list(names) for row, names in TESTED_ELSEWHERE.items()}
STATED_LIMITS = re.findall(
    r"^(?!MIB )(\w+) =",
    Path(limits.__file__).read_text().partition("# Exceeding these causes no refusal")[0],
    re.MULTILINE,
)
UNITS = {"": 1, " KiB": 1024, " MiB": limits.MIB, " hour": 3600, " days": 86_400}


@pytest.mark.parametrize("case", CASES)
def test_exceeding_limit_has_documented_effect(case):
    process = subprocess.run(
        [sys.executable, "-m", "tests.past_limits", case],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-2000:]


def test_each_limit_has_a_case_and_is_used():
    assert set(STATED_LIMITS) == set(chain(*NAMES_BY_ROW.values()))
    files = chain(*(ROOT.glob(f"{directory}/**/*.py") for directory in ("mizan", "adapters")))
    source = "".join(f.read_text("utf-8") for f in files if f != Path(limits.__file__))
    assert set(STATED_LIMITS) - set(re.findall(r"\w+", source)) == set()
    for test in chain(*(names.values() for names in TESTED_ELSEWHERE.values())):
        file, name = test.split("::")
        assert f"def {name}" in (ROOT / "tests" / file).read_text("utf-8")


def test_documented_values_match_limits():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+?) \| (.+?) \|", page, re.MULTILINE)[1:]
    assert len(rows) == len(NAMES_BY_ROW)
    for description, figures in rows:
        (names,) = (
            names for prefix, names in NAMES_BY_ROW.items() if description.startswith(prefix)
        )
        values = (getattr(limits, name) for name in names)
        expected = set(chain(*(value if type(value) is tuple else [value] for value in values)))
        matches = re.findall(rf"(\d+(?:,\d+)*)({'|'.join(filter(None, UNITS))})?", figures)
        documented = {int(number.replace(",", "")) * UNITS[unit] for number, unit in matches}
        assert documented == (expected or {10_000}), description  # CEL sets its own limit of steps
