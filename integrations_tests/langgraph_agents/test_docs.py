from pathlib import Path

import pytest
from langgraph.prebuilt import create_react_agent

from integrations_tests.langgraph_agents.harness import ScriptedChatModel, build_refund_calls
from mizan import Guard
from mizan.adapters.langgraph import GuardNode, receipts
from tests.manual import list_page_programs


def test_manual_examples_run(shop):
    Path("mizan.yaml").write_text("default: allow\nrules: []\n")
    namespace = {"model": ScriptedChatModel(turns=[build_refund_calls(5)]), "tools": shop.tools}
    for snippet in list_page_programs("langgraph.md"):
        exec(snippet, namespace)
    assert len(list(namespace["guard"].receipts(run_id="chat-42"))) == 1


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_create_react_agent_takes_the_node_as_its_tools(shop):
    node = GuardNode(shop.tools, Guard({"default": "block"}))
    agent = create_react_agent(ScriptedChatModel(turns=[build_refund_calls(5)]), node)
    (receipt,) = receipts(agent.invoke({"messages": [("user", "Refund it.")]}))
    assert receipt["decision"]["action"] == "blocked"
