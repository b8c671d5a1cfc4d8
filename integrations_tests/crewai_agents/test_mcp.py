import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from crewai.mcp import MCPClient, MCPServerStdio
from crewai.tools.mcp_tool_wrapper import MCPToolWrapper
from pydantic import create_model

from integrations_tests.crewai_agents.harness import (
    BLOCKED_THEN_ALLOWED,
    build_agent,
    build_crew,
    build_crew_for_agent,
    summarize_receipts,
)
from mizan.adapters.crewai import protect, receipts, wrap_tools

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def build_turn(description, args):
    """Select a tool by `description`, because CrewAI's name includes the server's command line."""

    def select_calls(tools):
        functions = (tool["function"] for tool in tools)
        return [
            (function["name"], args)
            for function in functions
            if function["description"].startswith(description)
        ]

    return select_calls


@pytest.fixture
def run_crew(guard, tmp_path):
    def run_crew(*turns):
        effects = tmp_path / "effects"
        server = MCPServerStdio(command=sys.executable, args=[SERVER, str(effects)])
        output = protect(
            build_crew_for_agent(build_agent([], turns, mcps=[server])), guard
        ).kickoff()
        return summarize_receipts(receipts(output)), effects.read_text().splitlines()

    return run_crew


def test_a_servers_constraint_is_enforced(run_crew):
    turns = [build_turn("Look up a city", {"city": city}) for city in ("Dubai", "دبي")]
    recorded, _ = run_crew(*turns, build_turn("Refund", {"amount": 1}))
    assert recorded[:2] == [("search_city", "blocked", None), ("search_city", "allowed", "ok")]


def test_rules_use_the_servers_names_and_defaults(run_crew):
    recorded, effects = run_crew(
        build_turn("Refund", {"amount": "9000"}),
        build_turn("Refund", {"amount": "90"}),
        build_turn("Give", {}),
        build_turn("Give", {"amount": None}),
        build_turn("Fail", {"order_id": "A"}),
    )
    assert effects == ["refunded 90.0"]
    assert recorded == [
        *BLOCKED_THEN_ALLOWED,
        ("credit", "blocked", None),
        ("credit", "blocked", None),
        ("explode", "allowed", "error"),
    ]


@pytest.fixture
def short_timeout(monkeypatch):
    send = MCPClient.call_tool_result

    def call_with_timeout(client, *args):
        client.execution_timeout = 1
        return send(client, *args)

    monkeypatch.setattr(MCPClient, "call_tool_result", call_with_timeout)


def test_a_call_that_times_out_is_sent_once_and_unknown(run_crew, short_timeout):
    recorded, effects = run_crew(build_turn("Have", {"order_id": "A"}))
    assert effects == ["looked up"]
    assert recorded == [("lookup_order", "allowed", "unknown")]


def test_url_server_gets_one_request(guard):
    sent = []

    class TimingOutTool(MCPToolWrapper):
        async def _execute_tool(self, **args):
            sent.append(args)
            raise TimeoutError

    tool = TimingOutTool({}, "lookup_order", {}, "shop")
    crew = build_crew([tool], [[("shop_lookup_order", {"order_id": "A"})]])
    run_receipts = receipts(protect(crew, guard).kickoff())
    assert sent == [{"order_id": "A"}]
    assert summarize_receipts(run_receipts) == [("lookup_order", "allowed", "unknown")]


def test_url_server_error_is_recorded(guard, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    url = {"url": f"http://127.0.0.1:{address[1]}/mcp"}
    fields = {"order_id": (str, "A"), "amount": (float, 1), "currency": (str, "SAR")}
    schema = {"args_schema": create_model("Args", **fields)}
    tools = [MCPToolWrapper(url, name, schema, "shop") for name in ("explode", "refund")]
    crew = build_crew(
        tools, [[("shop_explode", {"order_id": "A"})], [("shop_refund", {"amount": 1})]]
    )
    with subprocess.Popen(
        [sys.executable, SERVER, tmp_path / "effects", str(address[1])]
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(address) == 0:
                        break
                time.sleep(0.1)
            run_receipts = receipts(protect(crew, guard).kickoff())
        finally:
            server.terminate()
    assert summarize_receipts(run_receipts) == [
        ("explode", "allowed", "error"),
        ("refund", "allowed", "ok"),
    ]


def test_a_wrapped_tool_that_times_out_is_sent_once_and_unknown(guard, tmp_path, short_timeout):
    effects = tmp_path / "effects"
    server = MCPServerStdio(command=sys.executable, args=[SERVER, str(effects)])
    wrapped = wrap_tools(build_agent([], []).get_mcp_tools([server]), guard=guard)
    (lookup,) = (tool for tool in wrapped if tool.original_tool_name == "lookup_order")
    with pytest.raises(RuntimeError, match="timed out"):
        lookup.run(order_id="A")
    assert effects.read_text().splitlines() == ["looked up"]
    assert summarize_receipts(guard.receipts()) == [("lookup_order", "allowed", "unknown")]
