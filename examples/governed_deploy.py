"""An OpenAI Agents agent asks `mizan mcp` for leave to deploy. The model is scripted."""

import asyncio
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from agents import Agent, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStdio
from openai_script import ScriptedModel

from mizan import Guard, receipt_tool

POLICY = Path(__file__).with_name("governance.yaml")


def security_scan() -> dict:
    return {"passed": True}


def script(board_approves):
    def ask(tool, **arguments):
        output = yield tool, arguments
        text = output if isinstance(output, str) else output[0]["text"]
        return json.loads(text) if text.startswith("{") else text

    run = {"run_id": (yield from ask("agent_start"))["run_id"]}
    step = run | {"step_id": "release"}
    yield from ask("agent_check", **run, plan=[{"step_id": "release", "action": "deploy"}])
    print("blocked: ", *(yield from ask("agent_guard", **step))["missing_facts"])
    yield from ask("scan", **run)
    print("blocked: ", *(yield from ask("agent_guard", **step))["missing_facts"])

    approval_id = (yield from ask("agent_request_approval", **step))["approval_id"]
    print("refused: ", (yield from ask("user_approve", approval_id=approval_id)))
    print("approved:", board_approves(approval_id).status)

    leave = yield from ask("agent_guard", **step)
    print("allowed: ", leave["decision"])
    spend = step | {"certificate_id": leave["certificate_id"]}
    print("spent:   ", (yield from ask("agent_record_execution", **spend))["recorded"])
    print("replayed:", (yield from ask("agent_record_execution", **spend)))
    yield "Deployed."


async def main(home: str) -> None:
    guard = Guard(POLICY, home=home)  # it shares the server's home directory, and so its runs

    @function_tool
    def scan(run_id: str) -> str:
        """Run the security scan."""
        with guard.run(run_id):  # the operator's code runs it, so its result counts
            return json.dumps(receipt_tool(guard=guard)(security_scan)())

    words = ["mcp", "--policy", str(POLICY), "--home", home]
    command = str(Path(sys.executable).with_name("mizan"))
    options = {"client_session_timeout_seconds": 60}
    async with MCPServerStdio({"command": command, "args": words}, **options) as mizan:
        model = ScriptedModel(script(lambda id: guard.approvals.approve(id, by="board")))
        agent = Agent(name="Releaser", tools=[scan], mcp_servers=[mizan], model=model)
        await Runner.run(
            agent, "Deploy.", max_turns=20, run_config=RunConfig(tracing_disabled=True)
        )


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        asyncio.run(main(home))
