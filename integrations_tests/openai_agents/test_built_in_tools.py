"""Shell, patch, custom, computer and hosted tools. The executors only record their calls."""

import pytest
from agents import (
    AgentHooks,
    ApplyPatchResult,
    ApplyPatchTool,
    Computer,
    ComputerProvider,
    ComputerTool,
    CustomTool,
    HostedMCPTool,
    LocalShellTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    WebSearchTool,
)
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from integrations_tests.openai_agents.scripted import (
    build_answer,
    create_agent,
    get_outcomes,
    get_stored_outcomes,
    restore_and_approve,
    restore_state,
    run_sync,
)
from mizan import Blocked, Held
from mizan.adapters.openai import approval_id, protect, receipts
from mizan.middleware.options import UnguardedToolWarning

_ITEM_ADAPTER = TypeAdapter(ResponseOutputItem)


def build_item(item_type, id, **fields):
    return _ITEM_ADAPTER.validate_python(
        {"type": item_type, "id": id, "call_id": id, "status": "completed", **fields}
    )


def build_shell_call(command):
    return build_item("shell_call", command, action={"commands": [command]})


def build_block_rule(tool, when):
    return {"tool": tool, "when": when, "action": "block", "reason": "Not that."}


def test_shell_outcomes(create_guard, effects, runner):
    def execute(request):
        (command,) = request.data.action.commands
        effects.append(command)
        outcome = ShellCallOutcome("timeout" if command == "slow" else "exit", command == "fails")
        return ShellResult([ShellCommandOutput(outcome=outcome)])

    agent = create_agent(
        [ShellTool(execute)], *map(build_shell_call, ["bad", "good", "fails", "slow"])
    )
    result = run_sync(
        protect(agent, create_guard(build_block_rule("shell", "'bad' in args.commands"))),
        runner=runner,
    )
    assert effects == ["good", "fails", "slow"]
    assert [outcome for *_, outcome in get_outcomes(result)] == [None, "ok", "error", "unknown"]
    assert [receipt["call_id"] for receipt in receipts(result)] == ["bad", *effects]
    assert "Not that." in agent.model.tool_outputs[0]


def test_blocked_shell_call_requests_no_approval(create_guard, effects):
    tool = ShellTool(effects.append, needs_approval=True, on_approval=lambda *_: effects.append(0))
    agent = create_agent([tool], build_shell_call("bad"))
    result = run_sync(protect(agent, create_guard(build_block_rule("shell", "true"))))
    assert (get_outcomes(result), effects) == ([("shell", "blocked", None)], [])
    assert receipts(result)[0]["subject"]["agent_id"] == "Support"
    assert "Not that." in agent.model.tool_outputs[0]


class RecordingBackend:
    def __init__(self, effects):
        self.effects = effects

    def execute(self, request):
        self.effects.append("ran")
        outcome = ShellCallOutcome("exit", 0)
        return ShellResult([ShellCommandOutput("the result", outcome=outcome)])

    def create_file(self, operation):
        self.effects.append("ran")
        return ApplyPatchResult("completed", "the result")

    def write_note(self, context, text):
        self.effects.append("ran")
        return "the result"


NEW_FILE = {"type": "create_file", "path": "new", "diff": "+a"}
PAUSABLE_TOOLS = {
    "shell": (lambda backend: ShellTool(backend.execute), build_shell_call("list")),
    "apply_patch": (ApplyPatchTool, build_item("apply_patch_call", "p", operation=NEW_FILE)),
    "note": (
        lambda backend: CustomTool("note", "", backend.write_note),
        build_item("custom_tool_call", "c", name="note", input="a"),
    ),
}


@pytest.mark.parametrize("name", PAUSABLE_TOOLS)
@pytest.mark.parametrize("decision", ["approve_in_store", "approve_in_state", "reject"])
def test_held_call_pauses_and_is_decided_once(create_guard, effects, runner, name, decision):
    create_tool, turn = PAUSABLE_TOOLS[name]
    guard = create_guard({"tool": name, "action": "hold"})
    agent = protect(create_agent([create_tool(RecordingBackend(effects))], turn), guard)
    paused = run_sync(agent, runner=runner)
    held_approval_id = approval_id(paused, paused.interruptions[0])
    assert len(run_sync(agent, restore_state(agent, paused), runner=runner).interruptions) == 1
    assert effects == []
    if decision == "approve_in_store":
        guard.approvals.approve(held_approval_id, by="ops")
    elif decision == "reject":
        guard.approvals.reject(held_approval_id, by="ops", reason="Not today.")
    tool_outputs = []
    for _ in range(2):
        run_sync(
            agent,
            (restore_state if decision == "approve_in_store" else restore_and_approve)(
                agent, paused
            ),
            runner=runner,
        )
        tool_outputs += agent.model.tool_outputs
    assert effects == ([] if decision == "reject" else ["ran"])
    assert ("Not today." if decision == "reject" else "the result") in tool_outputs[0]
    assert tool_outputs[0] == tool_outputs[1]


@pytest.mark.parametrize("needs_approval", [False, True])
def test_held_operation_pauses_entire_patch(create_guard, effects, needs_approval):
    async def approval_predicate(context, operation, call_id):
        return needs_approval and operation.path == "last"

    operations = [NEW_FILE, NEW_FILE | {"path": "last"}]
    turn = build_item("apply_patch_call", "p", operation=NEW_FILE, operations=operations)
    guard = create_guard({"tool": "apply_patch", "when": "args.path == 'new'", "action": "hold"})
    agent = protect(
        create_agent(
            [ApplyPatchTool(RecordingBackend(effects), needs_approval=approval_predicate)], turn
        ),
        guard,
    )
    paused = run_sync(agent)
    assert effects == []
    guard.approvals.approve(approval_id(paused, paused.interruptions[0]), by="ops")
    run_sync(agent, paused.to_state())
    assert effects == ([] if needs_approval else ["ran"] * 2)


def test_on_approval_decides_held_call(create_guard, effects):
    tool = ShellTool(RecordingBackend(effects).execute, on_approval=lambda *_: {"approve": True})
    guard = create_guard({"tool": "shell", "action": "hold"})
    result = run_sync(protect(create_agent([tool], build_shell_call("list")), guard))
    assert effects == ["ran"]
    assert receipts(result)[-1]["approval"]["decisions"][0]["by"] == "application"


def test_held_computer_action_is_refused_with_approval_id(create_guard, effects):
    class FakeComputer(Computer):
        screenshot = type = lambda *_: effects.append("ran")
        click = double_click = drag = keypress = move = scroll = wait = None

    guard = create_guard({"tool": "computer", "action": "hold"})
    turn = build_item(
        "computer_call", "c", action={"type": "type", "text": "a"}, pending_safety_checks=[]
    )
    try:
        run_sync(protect(create_agent([ComputerTool(FakeComputer())], turn), guard))
    except Held as refusal:  # older SDKs log it and go on
        assert guard.approvals.pending()[0].id in str(refusal)
    assert (effects, get_stored_outcomes(guard)) == ([], [("computer", "escalated", None)])


def test_local_shell_call_is_blocked(create_guard, effects, runner):
    tool = LocalShellTool(lambda request: effects.append(request.data.action.command) or "ran")
    turns = (
        build_item(
            "local_shell_call", command, action={"type": "exec", "command": [command], "env": {}}
        )
        for command in ("bad", "good")
    )
    agent = create_agent([tool], *turns)
    run_sync(
        protect(agent, create_guard(build_block_rule("local_shell", "'bad' in args.command"))),
        runner=runner,
    )
    assert effects == [["good"]]
    assert "Not that." in agent.model.tool_outputs[0]


def test_patch_outcomes(create_guard, effects, runner):
    class Editor:
        def create_file(self, operation):
            effects.append(operation.path)
            return ApplyPatchResult("failed" if operation.type == "delete_file" else "completed")

        update_file = delete_file = create_file

    operations = [("update_file", "bad"), ("create_file", "new"), ("delete_file", "missing")]
    turns = (
        build_item(
            "apply_patch_call", path, operation={"type": item_type, "path": path, "diff": "+a"}
        )
        for item_type, path in operations
    )
    agent = create_agent([ApplyPatchTool(Editor())], *turns)
    result = run_sync(
        protect(agent, create_guard(build_block_rule("apply_patch", "args.path == 'bad'"))),
        runner=runner,
    )
    assert effects == ["new", "missing"]
    assert [outcome for *_, outcome in get_outcomes(result)] == [None, "ok", "error"]
    assert "Not that." in agent.model.tool_outputs[0]


def test_custom_tool_outcomes(create_guard, effects, runner):
    tool = CustomTool("note", "", lambda _, text: effects.append(1 / len(text)))
    turns = (
        build_item("custom_tool_call", f"c{text}", name="note", input=text)
        for text in ("bad", "a", "")
    )
    agent = create_agent([tool], *turns)
    result = run_sync(
        protect(agent, create_guard(build_block_rule("note", "args.input == 'bad'"))), runner=runner
    )
    assert effects == [1]
    assert [outcome for *_, outcome in get_outcomes(result)] == [None, "ok", "error"]
    assert "Not that." in agent.model.tool_outputs[0]


@pytest.mark.parametrize("uses_provider", [False, True])
def test_computer_action_is_blocked(create_guard, effects, runner, uses_provider):
    class FakeComputer(Computer):
        def screenshot(self):
            return "aW1hZ2U="

        def type(self, text):
            effects.append(text)

        click = double_click = drag = keypress = move = scroll = wait = None

    computer_instance, disposed = FakeComputer(), []
    provider = ComputerProvider(
        lambda run_context: computer_instance,
        lambda run_context, computer: disposed.append(computer),
    )
    turns = (
        build_item(
            "computer_call", text, action={"type": "type", "text": text}, pending_safety_checks=[]
        )
        for text in ("good", "bad")
    )
    guard = create_guard(build_block_rule("computer", "args.type == 'type' && args.text == 'bad'"))
    agent = protect(
        create_agent([ComputerTool(provider if uses_provider else computer_instance)], *turns),
        guard,
    )
    try:
        run_sync(agent, runner=runner)
    except Blocked as refusal:  # older SDKs log it and go on
        assert "Not that." in str(refusal)
    assert effects == ["good"]
    assert get_stored_outcomes(guard) == [("computer", "allowed", "ok")] * 2 + [
        ("computer", "blocked", None)
    ]
    assert disposed == [computer_instance] * uses_provider


def test_hosted_tools_are_named_and_recorded_afterwards(create_guard, effects, runner):
    class Hooks(AgentHooks):
        async def on_start(self, context, agent):
            effects.append("start")

        async def on_llm_end(self, context, agent, response):
            effects.append("response")

    tools = [
        WebSearchTool(),
        HostedMCPTool({"type": "mcp", "server_label": "shop", "require_approval": "never"}),
        ShellTool(environment={"type": "container_auto"}),
    ]
    shell_output = {"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    turn = [
        build_item("web_search_call", "w", action={"type": "search", "query": "dallah"}),
        build_item(
            "mcp_call", "m", name="refund", server_label="shop", arguments="{}", status="failed"
        ),
        build_shell_call("list"),
        build_item("shell_call_output", "out", call_id="list", output=[shell_output]),
        build_answer(),
    ]
    with pytest.warns(UnguardedToolWarning) as caught_warnings:
        agent = protect(create_agent(tools, turn, hooks=Hooks()), create_guard(default="block"))
    assert [str(warning.message).split("`")[1] for warning in caught_warnings] == [
        "web_search",
        "hosted_mcp",
        "shell",
    ]
    result = run_sync(agent.clone(), runner=runner)
    assert get_outcomes(result) == [
        ("web_search", "allowed", "ok"),
        ("refund", "allowed", "error"),
        ("shell", "allowed", "ok"),
    ]
    assert {receipt["observation"] for receipt in receipts(result)} == {"seen"}
    assert effects[:2] == ["start", "response"]
