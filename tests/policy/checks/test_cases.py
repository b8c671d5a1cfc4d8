import json
import re
import tomllib
from pathlib import Path

import pytest

from benchmarks.checks import TOOLS
from mizan import Guard
from mizan.policy.checks.findings import FINDINGS
from mizan.policy.checks.shell import patterns
from tests.policy.checks.conftest import parse_cases

TEST_DIRECTORY = Path(__file__).parent
LABELLED_CASES = [
    line
    for path in sorted(TEST_DIRECTORY.glob("*.jsonl"))
    for line in path.read_text().splitlines()
]


@pytest.mark.parametrize(
    ("command", "expected"), parse_cases((TEST_DIRECTORY / "shell.txt").read_text())
)
def test_shell(get_finding, command, expected):
    assert get_finding("Bash", command=command) == expected


@pytest.mark.parametrize(
    ("query", "expected"), parse_cases((TEST_DIRECTORY / "sql.txt").read_text())
)
def test_sql(get_finding, query, expected):
    assert get_finding("execute_sql", query=query) == expected


@pytest.mark.parametrize(
    ("url", "expected"), parse_cases((TEST_DIRECTORY / "urls.txt").read_text())
)
def test_urls(get_finding, url, expected):
    assert get_finding("fetch", url=url) == expected


def test_manual_lists_each_finding_and_its_action():
    manual = (TEST_DIRECTORY.parents[2] / "docs" / "checks.md").read_text()
    documented = re.findall(r"^\| `([a-z]+\.[a-z-]+)` \| (\w+) \|", manual, re.MULTILINE)
    assert documented == [(finding, action) for finding, (action, _) in FINDINGS.items()]


def test_program_table_uses_only_defined_findings():
    table = Path(patterns.__file__).with_name("programs.toml").read_text()
    assert set() < tomllib.loads(table).keys() <= FINDINGS.keys()


@pytest.mark.parametrize("line", LABELLED_CASES, ids=lambda line: line[:70])
def test_destructive_calls_and_similar_benign_calls(line):
    """The cases are model-labelled. `block` there means block or hold."""
    case = json.loads(line)
    tool, name = TOOLS[case["kind"]]
    assert Guard().check(tool, {name: case["value"]}).allowed == (case["expect"] == "allow")
