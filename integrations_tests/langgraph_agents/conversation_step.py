"""Runs one step of a conversation that is checkpointed on disk, in a separate process."""

import json
import sys
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from integrations_tests.langgraph_agents import harness
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY


def refund(amount: float, currency: str = "SAR") -> str:
    """Refund an amount."""
    with Path("effects").open("a") as effects:
        print(amount, file=effects)
    return f"refunded {amount}"


def main(builder_name, step):
    model = harness.ScriptedChatModel(
        turns=[harness.build_refund_calls(5) + harness.build_usd_refund_calls(150)]
    )
    with SqliteSaver.from_conn_string("graph.db") as saver:
        guard = Guard(POLICY, home="home")
        agent = getattr(harness, builder_name)(model, [refund], guard, checkpointer=saver)
        if step == "start":
            agent.invoke(harness.create_input(), harness.create_thread_config())
            Path("paused").write_text(
                json.dumps(agent.get_state(harness.create_thread_config()).config)
            )
        else:
            state = agent.invoke(Command(resume=True), json.loads(Path("paused").read_text()))
            print([message.text for message in harness.get_tool_messages(state)])


if __name__ == "__main__":
    main(*sys.argv[1:])
