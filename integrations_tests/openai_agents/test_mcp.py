import asyncio
import sys
from pathlib import Path

from agents import RunContextWrapper, RunState
from agents.mcp import MCPServerStdio

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    run_plain,
    run_streamed,
)
from mizan.adapters.openai import approval_id, protect

OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)


def create_shop_server(**options):
    script = str(Path(__file__).with_name("shop_server.py"))
    params = {"command": sys.executable, "args": [script, "effects"], "cwd": Path.cwd()}
    return MCPServerStdio(params, name="shop", client_session_timeout_seconds=60, **options)


def test_server_constraint_is_enforced_and_hidden_from_model(create_guard):
    guard = create_guard({"tool": "search_city", "action": "allow"})

    async def main():
        async with create_shop_server() as server:
            turns = (build_call("search_city", {"city": city}) for city in ("Dubai", "دبي"))
            agent = protect(create_agent([], *turns, mcp_servers=[server]), guard)
            assert [outcome[1] for outcome in get_outcomes(await run_plain(agent))] == [
                "blocked",
                "allowed",
            ]
            assert "x-mtg" not in str(await agent.get_all_tools(RunContextWrapper(None)))

    asyncio.run(main())


def test_mcp_calls_are_guarded_and_outcomes_recorded(create_guard):
    guard = create_guard(
        {"tool": "refund", "action": "allow", "args": {"amount": {"maximum": 500}}}
    )

    async def main():
        async with create_shop_server() as server:
            for runner in (run_plain, run_streamed):
                arguments = [
                    {"amount": 9000},
                    {"amount": "9000"},
                    {"amount": "nan"},
                    {},
                    {"amount": 5},
                ]
                turns = [build_call("refund", args) for args in arguments]
                turns += [build_call("explode", {"order_id": "A"}), build_call("explode")]
                agent = create_agent([], *turns, mcp_servers=[server])
                assert get_outcomes(await runner(protect(agent, guard))) == [
                    *[BLOCKED] * 4,
                    OK,
                    ("explode", "allowed", "error"),
                    ("explode", "blocked", None),
                ]
                assert "maximum" in agent.model.tool_outputs[0]
                assert "refunded 5" in agent.model.tool_outputs[4]

            config = {"include_server_in_tool_names": True}
            agent = create_agent([], mcp_servers=[server], mcp_config=config)
            name = (await agent.get_all_tools(RunContextWrapper(None)))[0].name
            agent.model.turns = [[build_call(name, {"amount": 9000})]]
            assert name != "refund"
            assert get_outcomes(await run_plain(protect(agent, guard))) == [(name, "blocked", None)]

            tools = await create_agent([], mcp_servers=[server]).get_all_tools(
                RunContextWrapper(None)
            )
            tools[2].timeout_seconds = 0.1
            turns = build_call("refund", {"amount": 6}), build_call("hang")
            config = {"tool_needs_approval": lambda *_: False}
            agent = protect(create_agent(tools, *turns, mcp_config=config), guard)
            assert get_outcomes(await run_plain(agent)) == [OK, ("hang", "allowed", "unknown")]

    asyncio.run(main())
    assert Path("effects").read_text().split() == ["5.0", "5.0", "6.0"]


def test_server_require_approval_and_custom_data_work(guard):
    async def main():
        options = {"require_approval": "always", "custom_data_extractor": lambda _: {"mine": 1}}
        async with create_shop_server(**options) as server:
            batch = [build_call("refund", {"amount": amount}) for amount in (9000, 5)]
            agent = protect(create_agent([], batch, mcp_servers=[server]), guard)
            paused = await run_plain(agent)
            state = paused.to_state()
            for interruption in paused.interruptions:
                state.approve(interruption)
            return await run_plain(agent, state)

    result = asyncio.run(main())
    assert get_outcomes(result) == [BLOCKED, OK]
    assert {"mine": 1} in [getattr(item, "custom_data", None) for item in result.new_items]
    assert Path("effects").read_text().split() == ["5.0"]


def test_held_mcp_call_pauses_and_runs_once(create_guard):
    guard = create_guard({"tool": "refund", "action": "hold"})

    async def main():
        async with create_shop_server() as server:
            for runner, amount, prefixed in ((run_plain, 5, False), (run_streamed, 6, True)):
                config = {"include_server_in_tool_names": prefixed}
                config["tool_needs_approval"] = prefixed and (lambda *_: False)
                agent = protect(create_agent([], mcp_servers=[server], mcp_config=config), guard)
                name = (await agent.get_all_tools(RunContextWrapper(None)))[0].name
                agent.model.turns = [[build_call(name, {"amount": amount})]]
                paused = await runner(agent)
                guard.approvals.approve(approval_id(paused, paused.interruptions[0]), by="ops")
                saved, tool_outputs = paused.to_state().to_string(), []
                for _ in range(2):
                    await runner(agent, await RunState.from_string(agent, saved))
                    tool_outputs += agent.model.tool_outputs
                assert f"refunded {amount}" in tool_outputs[0]
                assert tool_outputs[0] == tool_outputs[1]

    asyncio.run(main())
    assert Path("effects").read_text().split() == ["5.0", "6.0"]
