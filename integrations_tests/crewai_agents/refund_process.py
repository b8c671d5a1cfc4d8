"""A process that requests four refunds. argv[1] is its home directory. Effects go to paid.txt."""

import os
import sys
from pathlib import Path

from crewai import Crew
from crewai.flow import Flow, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.tools import BaseTool

from integrations_tests.crewai_agents.harness import (
    CheckpointFlushingLLM,
    build_agent,
    build_crew,
    build_task,
)
from mizan import Guard
from mizan.adapters.crewai import protect

POLICY = {"rules": [{"tool": "refund", "action": "hold"}]}


class RefundTool(BaseTool):
    name: str = "refund"
    description: str = "Refund an amount."

    def _run(self, amount: float) -> str:
        with Path("paid.txt").open("a") as effects_file:
            print(amount, file=effects_file)
        return "refunded"


def build_refund_turns(amount):
    return [[("refund", {"amount": amount})]]


def run_flow(guard):
    @persist(SQLiteFlowPersistence("flows.db"))
    class RefundFlow(Flow):
        @start()
        def refund(self):
            protect(build_crew([RefundTool()], build_refund_turns(3)), guard).kickoff()

    RefundFlow().kickoff(inputs={"id": "ticket-7"})


def run_from_checkpoint(guard):
    # A checkpoint can restore only CrewAI's own model classes, so one of them is scripted.
    scripted_llm = CheckpointFlushingLLM(build_refund_turns(4))
    os.environ["OPENAI_API_KEY"] = "unused"
    OpenAICompletion.call = lambda _, *args, **kwargs: scripted_llm.call(*args, **kwargs)
    agents = [build_agent([], [], role="Greeter"), build_agent([RefundTool()], [], role="Clerk")]
    for agent in agents:
        agent.llm = OpenAICompletion(model="gpt-4o")
    checkpoint_paths = sorted(
        Path("saved").rglob("*.json"), key=lambda path: path.stat().st_mtime_ns
    )
    tasks = [build_task(agent, agent.role) for agent in agents]
    crew = Crew(agents=agents, tasks=tasks, checkpoint=CheckpointConfig(location="saved"))
    restore_config = (
        CheckpointConfig(restore_from=str(checkpoint_paths[0])) if checkpoint_paths else None
    )
    protect(crew, guard).kickoff(from_checkpoint=restore_config)


def main(home):
    guard = Guard(POLICY, home=home)
    protect(build_crew([RefundTool()], build_refund_turns(1)), guard, user="ann").kickoff()
    protect(
        build_crew([RefundTool()], build_refund_turns(2), native=False), guard, run_id="chat"
    ).kickoff()
    run_flow(guard)
    run_from_checkpoint(guard)


if __name__ == "__main__":
    from integrations_tests.crewai_agents import (
        refund_process,  # a checkpoint needs the tool's module name
    )

    refund_process.main(sys.argv[1])
