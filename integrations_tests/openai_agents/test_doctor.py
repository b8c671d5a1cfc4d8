"""This directory runs in both environments, so this test covers every framework."""

from importlib.util import find_spec

from mizan.cli import main


def test_doctor_probes_each_installed_adapter(capsys):
    assert main(["doctor"]) == 0
    installed = list(filter(find_spec, ("agents", "langgraph", "langchain", "crewai")))
    assert capsys.readouterr().out.count("a blocked call was stopped") == len(installed) > 1
