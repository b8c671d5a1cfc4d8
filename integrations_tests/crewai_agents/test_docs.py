"""Runs the examples of docs/crewai.md, and its files in both kinds of CrewAI project."""

import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
from crewai.project import agent, task

from examples import support
from integrations_tests.clients.provider import Provider
from integrations_tests.crewai_agents.harness import (
    build_agent,
    build_crew,
    build_task,
    summarize_receipts,
)
from integrations_tests.crewai_agents.test_example import EXPECTED
from mizan import Guard
from tests.helpers import output_of
from tests.manual import PageRunner, parse_page_blocks

TOOLS = [support.lookup_order, support.refund]
TURNS = [[call] for call in support.SCRIPT]
PROGRAMS = [
    block.text
    for block in parse_page_blocks("crewai.md")
    if block.language == "python" and not block.file
]
FILES = {block.file: block.text for block in parse_page_blocks("crewai.md") if block.file}


@pytest.fixture(autouse=True)
def copy_policy(tmp_path):
    shutil.copy(support.POLICY, tmp_path)


def test_every_code_block_is_covered():
    assert list(FILES) == ["crew.py", "guarding.py", "crew.jsonc"]
    PageRunner().run_blocks(
        block
        for block in parse_page_blocks("crewai.md")
        if block.language != "python" and not block.file
    )


def test_the_programs_run():
    namespace = {"crew": build_crew(TOOLS, TURNS)}
    for program in PROGRAMS:
        exec(program, namespace)
    assert summarize_receipts(namespace["guard"].receipts()) == EXPECTED * 7


def test_crew_base_class_is_guarded():
    methods = """@agent
    def clerk(self): return build_agent(TOOLS, TURNS)
    @task
    def work(self): return build_task(self.clerk())
    #"""
    Path("crew.py").write_text(FILES["crew.py"].replace("# Your", methods))
    initial_globals = {
        function.__name__: function for function in (agent, build_agent, task, build_task)
    }
    namespace = runpy.run_path("crew.py", initial_globals | {"TOOLS": TOOLS, "TURNS": TURNS})
    namespace["Support"]().crew().kickoff()
    assert summarize_receipts(namespace["guard"].receipts()) == EXPECTED


def test_json_project_is_guarded():
    work = {"name": "work", "description": "Help", "expected_output": "Text", "agent": "clerk"}
    crew = {"name": "Support", "agents": ["clerk"], "tasks": [work]}
    clerk = {"role": "Clerk", "goal": "Help", "backstory": "None", "llm": "openai/gpt-4o"}
    files = {
        "guarding.py": FILES["guarding.py"],
        "crew.jsonc": json.dumps(crew | json.loads(FILES["crew.jsonc"])),
        "agents/clerk.jsonc": json.dumps(clerk | {"tools": ["custom:mine"]}),
        "tools/mine.py": "import crewai.tools\n"
        "class Refund(crewai.tools.BaseTool):\n"
        "    name: str = 'refund'\n"
        "    description: str = 'Refunds.'\n"
        "    def _run(self, order_id: str, amount: float): return 'Refunded.'\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    with Provider() as provider:
        provider.script_turns(TURNS[1:])
        model = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
        start = "from crewai.project import load_crew; load_crew('crew.jsonc')[0].kickoff()"
        output_of(start, env=os.environ | model)
        provider.shutdown()
    assert summarize_receipts(Guard().receipts()) == EXPECTED[1:]
