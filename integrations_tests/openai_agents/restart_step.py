"""Runs one step of a held refund, `pause` or `resume`, in a separate process."""

import asyncio
import sys
from pathlib import Path

from agents import RunState, function_tool

from integrations_tests.openai_agents.scripted import build_call, create_agent, run_sync
from mizan import Guard
from mizan.adapters.openai import approval_id, protect


@function_tool
def refund(amount: float) -> str:
    with Path("effects").open("a") as effects:
        print(amount, file=effects)
    return f"refunded {amount}"


def main(step):
    guard = Guard({"rules": [{"tool": "refund", "action": "hold"}]}, home="home")
    agent, state_path = protect(create_agent([refund]), guard), Path("state.json")
    if step == "pause":
        agent.model.turns = [[build_call("refund", {"amount": 900})]]
        result = run_sync(agent)
        state_path.write_text(result.to_state().to_string())
        print(approval_id(result, result.interruptions[0]))
    else:
        run_sync(agent, asyncio.run(RunState.from_string(agent, state_path.read_text())))
        print(*agent.model.tool_outputs)


if __name__ == "__main__":
    main(sys.argv[1])
