"""Each interface's benchmark runs its turns, and produces the receipts that it expects."""

import shlex

import pytest

from benchmarks import commands
from benchmarks.turns import cell
from benchmarks.turns.loads import Load

pytestmark = pytest.mark.docs

INTERFACES = "decorator openai_agents langgraph_node langchain_agent gateway proxy api hook"


@pytest.mark.parametrize("interface", INTERFACES.split())
def test_benchmark_runs_for_interface(interface, tmp_path, monkeypatch):
    monkeypatch.setattr(cell, "SECONDS", 0)
    monkeypatch.setattr(cell, "MIN_TURNS", cell.WARM_UP_TURNS + 1)
    # It raises unless every call ran and every claim was verified.
    baseline, overhead = cell.measure_overhead(interface, Load(log=5, run=2, callers=2), tmp_path)
    assert baseline + overhead > 0


def test_every_benchmarked_command_succeeds(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "USUAL", commands.USUAL._replace(log=10))
    commands.write_inputs(directory := tmp_path / "inputs", tmp_path, scale=1)
    for lines in commands.COMMANDS.values():
        for line in lines:
            assert commands.time_command([*commands.MIZAN, *shlex.split(line)], directory, runs=1)
