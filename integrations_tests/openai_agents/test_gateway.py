"""The gateway between the SDK's MCP client and a server, with the installed MCP version."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

from integrations_tests.openai_agents.conftest import RULES
from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_stored_outcomes,
    run_plain,
)
from mizan import Guard
from tests.servers.gateway.clients import MIZAN, start_http_server

SHOP_COMMAND = ["--", sys.executable, str(Path(__file__).with_name("shop_server.py")), "effects"]


async def get_tool_outputs(server_class, params):
    async with server_class(params, client_session_timeout_seconds=60) as server:
        turns = (
            build_call("refund", {"amount": 20}),
            build_call("refund"),
            build_call("explode", {"order_id": "A"}),
        )
        agent = create_agent([], *turns, mcp_servers=[server])
        await run_plain(agent)
    return agent.model.tool_outputs


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_gateway_guards_unprotected_agent(transport):
    Path("mizan.yaml").write_text(json.dumps({"default": "allow", "rules": RULES}))
    if transport == "stdio":
        params = {"command": MIZAN[0], "args": ["gateway", *SHOP_COMMAND]}
        tool_outputs = asyncio.run(get_tool_outputs(MCPServerStdio, params))
    else:
        with start_http_server("gateway", *SHOP_COMMAND) as url:
            tool_outputs = asyncio.run(get_tool_outputs(MCPServerStreamableHttp, {"url": url}))
    assert "refunded 20" in tool_outputs[0]
    assert "Too much." in tool_outputs[1]
    assert Path("effects").read_text() == "20.0\n"
    assert get_stored_outcomes(Guard("mizan.yaml")) == [
        ("refund", "allowed", "ok"),
        ("refund", "blocked", None),
        ("explode", "allowed", "error"),
    ]
