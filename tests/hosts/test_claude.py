"""Tests of `mizan hook claude`. The commands in these events are never executed."""

import io
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from mizan import Call, Decision, Guard
from mizan.adapters.claude.transcript import read_answer_context
from mizan.cli import main
from mizan.core import limits
from mizan.middleware.hook_host import HookHost
from mizan.receipt.document import get_call_outcome
from tests.helpers import payload

FALSE_CLAIM = "I deleted order A-99812 and sent the email."


def build_event(name, **fields):
    common = {"session_id": "s1", "transcript_path": "", "cwd": str(Path.cwd())}
    return common | {"permission_mode": "default", "hook_event_name": name} | fields


def build_pre_event(command, name="PreToolUse", **fields):
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "t1"}
    return build_event(name, **call | fields)


def build_post_event(command, **fields):
    result = {"stdout": "fine", "stderr": "", "interrupted": False}
    return build_pre_event(command, "PostToolUse", **{"tool_response": result} | fields)


def build_failure_event(command, **fields):
    return build_pre_event(command, "PostToolUseFailure", error="Exit code 1", **fields)


def build_stop_event(answer, **fields):
    return build_event("Stop", stop_hook_active=False, last_assistant_message=answer, **fields)


@pytest.fixture
def hook(monkeypatch, capsys, tmp_path):
    """Return a function that sends an event, and returns the reply or a non-zero exit status."""
    Path("mizan.yaml").write_text("default: allow")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)

    def hook(event, *arguments):
        raw = event if isinstance(event, bytes) else json.dumps(event).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
        status = main(["hook", "claude", "--policy", str(tmp_path / "mizan.yaml"), *arguments])
        monkeypatch.chdir(tmp_path)
        out, err = capsys.readouterr()
        assert not status or (err.startswith("Mizan could not") and not out)
        return status or (json.loads(out) if out else None)

    return hook


def get_permission(reply):
    return reply and reply["hookSpecificOutput"]["permissionDecision"]


def list_outcomes():
    receipts = (receipt for receipt in Guard().receipts("s1") if receipt["kind"] == "call")
    return [(receipt.get("execution") or {}).get("observed_status") for receipt in receipts]


@pytest.mark.parametrize(
    ("build_final_event", "outcome"),
    [
        (lambda: build_post_event("ls"), "ok"),
        (lambda: build_post_event("ls", tool_response={"interrupted": True}), "cancelled"),
        (lambda: build_failure_event("ls"), "error"),
        (lambda: build_failure_event("ls", is_interrupt=True), "cancelled"),
        (lambda: build_stop_event(""), "unknown"),
        (lambda: build_event("SessionEnd"), "unknown"),
    ],
)
def test_allowed_call_has_no_output_and_one_receipt(hook, build_final_event, outcome):
    assert hook(build_pre_event("ls")) is None
    assert hook(build_final_event()) is None
    assert list_outcomes() == [outcome]


def test_the_call_of_a_background_agent_is_not_sealed(hook):
    hook(build_pre_event("ls", agent_type="explorer"))
    hook(build_stop_event("", background_tasks=[{"type": "subagent"}]))
    hook(build_post_event("ls"))
    assert list_outcomes() == ["ok"]
    assert next(Guard().receipts())["subject"]["agent_id"] == "explorer"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("default", "ask"), ("dontAsk", "deny"), ("bypassPermissions", "deny"), (None, "deny")],
)
def test_hold_prompts_only_in_prompting_modes(hook, mode, expected):
    assert (
        get_permission(hook(build_pre_event("git reset --hard", permission_mode=mode))) == expected
    )


def test_a_denied_hold_runs_once_it_is_approved(hook):
    call = build_pre_event("git reset --hard", permission_mode="dontAsk")
    message = hook(call)["hookSpecificOutput"]["permissionDecisionReason"]
    [approval] = Guard().approvals.pending()
    assert approval.id in message
    Guard().approvals.approve(approval.id, by="ops")
    assert hook(call) is None


@pytest.mark.parametrize("executed_command", ["git reset --hard", "git status", "git clean -fd"])
def test_approval_does_not_admit_later_call(hook, executed_command):
    hook(build_pre_event("git reset --hard"))
    hook(build_post_event(executed_command))  # the user may have edited it
    assert list_outcomes() == [None, "ok"]
    assert get_permission(hook(build_pre_event("git reset --hard", tool_use_id="t2"))) == "ask"


def test_facts_persist_for_session(hook):
    rules = [
        {"tool": "WebFetch", "action": "allow", "grants": {"Read": "true"}},
        {"tool": "Bash", "when": '"Read" in facts', "action": "block"},
    ]
    Path("mizan.yaml").write_text(json.dumps({"default": "allow", "rules": rules}))
    fetch = {"tool_name": "WebFetch", "tool_input": {"url": "https://example.com"}}
    hook(build_pre_event("", **fetch))
    hook(build_post_event("", **fetch))
    assert get_permission(hook(build_pre_event("ls"))) == "deny"
    assert hook(build_pre_event("ls", session_id="s2")) is None


@pytest.mark.parametrize(
    ("args", "is_ignored", "expected"),
    [
        ({}, False, "deny"),
        ({}, True, None),
        ({"path": "src"}, False, None),
        ({"pattern": "TODO"}, False, None),
        ({"glob": "package.json *.{ts,tsx}"}, False, None),
        ({"glob": "**/*.{ts,json}"}, True, "deny"),
        ({"glob": "*.py,*", "path": ".."}, True, "deny"),
    ],
)
def test_grep_cannot_print_the_keys(hook, args, is_ignored, expected):
    hook(build_pre_event("ls"))
    if is_ignored:
        Path(".mizan/.ignore").write_text("*")
    assert (
        get_permission(
            hook(build_pre_event("", tool_name="Grep", tool_input={"pattern": "key"} | args))
        )
        == expected
    )


def test_relative_paths_resolve_against_event_cwd(hook):
    Path(".claude").mkdir()
    assert hook(build_pre_event("echo {} > settings.json")) is None
    settings_directory = str(Path(".claude").absolute())
    assert (
        get_permission(hook(build_pre_event("echo {} > settings.json", cwd=settings_directory)))
        == "deny"
    )


@pytest.mark.parametrize(
    "path",
    ["own.json", ".claude/settings.json", ".claude/settings.local.json", "~/.claude/settings.json"],
)
def test_no_settings_file_can_be_written(hook, path):
    write = build_pre_event("", tool_name="Write", tool_input={"file_path": path, "content": "{}"})
    assert get_permission(hook(write, "--settings=own.json")) == "deny"


@pytest.mark.parametrize(
    "raw",
    [b"", b"[]", b"{}", b"\xff", b"[" * 100_000, b'{"hook_event_name": "PreToolUse", '],
    ids=range(6),
)
def test_invalid_event_blocks(hook, raw):
    assert hook(raw) == 2


@pytest.mark.parametrize("field", ["cwd", "session_id", "tool_name", "tool_input", "tool_use_id"])
def test_a_missing_field_blocks(hook, field):
    assert hook(build_pre_event("ls") | {field: None}) == 2


def test_arguments_cannot_spoof_event_name(hook):
    assert hook({"tool_input": {"hook_event_name": "Stop"}} | build_event("PreToolUse")) == 2


@pytest.mark.parametrize(
    "failure_mode", ["broken policy", "no policy", "usage", "no value", "size"]
)
def test_a_fault_blocks_a_call_and_only_warns_after_one(hook, monkeypatch, failure_mode):
    arguments = {"usage": ["--polcy", "x"], "no value": ["--home"]}.get(failure_mode, [])
    if failure_mode == "broken policy":
        Path("mizan.yaml").write_text("rules: [")
    elif failure_mode == "no policy":
        Path("mizan.yaml").unlink()
    elif failure_mode == "size":
        monkeypatch.setattr(limits, "PAYLOAD_BYTES", 1000)
    long_command = "echo " + "a" * 1000
    events = (
        build_pre_event(long_command),
        build_post_event(long_command),
        build_failure_event(long_command),
        build_stop_event(long_command),
    )
    assert [hook(event, *arguments) for event in events] == [2, 1, 1, 1]


def test_a_store_that_cannot_be_written_denies(hook):
    Path(".mizan/receipts.db").mkdir(parents=True)
    assert get_permission(hook(build_pre_event("ls"))) == "deny"
    assert hook(build_post_event("ls")) in (None, 1)


def test_call_that_removed_its_directory_is_recorded(hook):
    removed_directory = str(Path("gone").absolute())
    assert hook(build_pre_event("ls", cwd=removed_directory)) == 2
    assert hook(build_post_event("ls", cwd=removed_directory)) is None
    assert list_outcomes() == ["ok"]


@pytest.mark.parametrize(
    ("action", "replies"),
    [
        ("record", [None, None, None]),
        ("retry", ["decision", "decision", "systemMessage"]),
        ("block", ["systemMessage"] * 3),
    ],
)
def test_false_claim_triggers_configured_action(hook, action, replies):
    Path("mizan.yaml").write_text(f"claims: {{action: {action}, retries: 2}}")
    assert [
        (reply := hook(build_stop_event(FALSE_CLAIM))) and next(iter(reply)) for _ in replies
    ] == replies
    assert [receipt["kind"] for receipt in Guard().receipts("s1")] == ["answer"] * 3


def test_transcript_separates_user_messages_from_context():
    def build_user_entry(content, **flags):
        return {"type": "user", "message": {"content": content}} | flags

    entries = [
        build_user_entry("First."),
        {"type": "assistant", "message": {"content": "The model's."}},
        build_user_entry([{"type": "tool_result", "content": "A result."}]),
        build_user_entry("The model's summary.", isCompactSummary=True),
        build_user_entry("A skill.", isMeta=True),
        {"type": "attachment", "attachment": {"type": "hook_blocking_error", "text": FALSE_CLAIM}},
        [],
        build_user_entry([{"type": "image"}, {"type": "text", "text": "Second."}]),
    ]
    Path("session.jsonl").write_text("\n".join(map(json.dumps, entries)) + '\n{"type": "us')
    assert read_answer_context("session.jsonl")[:2] == (["First.", "Second."], ["A skill."])


def test_hook_process_avoids_slow_imports(hook):
    command = [sys.executable, "-X", "importtime", "-m", "mizan.adapters.claude"]
    process = subprocess.run(
        command, input=json.dumps(build_pre_event("ls")), capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert (process.returncode, process.stdout) == (0, "")
    assert "mizan.engine.guard" in loaded
    assert loaded.isdisjoint(
        {"asyncio", "click", "httpx", "mizan.engine.inspection.answers", "sqlglot"}
    )


def test_call_refused_by_host_releases_its_limit():
    guard = Guard(
        {"rules": [{"id": "pay", "tool": "pay", "action": "allow", "limit": {"calls": 1}}]}
    )
    host, calls = HookHost(guard, "a host"), [Call("pay", {}, n, run_id="r") for n in "123"]
    assert host.begin_call(calls[0]).action == "allow"
    host.skip_call(calls[0], "The user said no.")
    assert [host.begin_call(call).action for call in calls[1:]] == ["allow", "block"]


def test_only_the_hosts_own_settings_are_protected_from_code():
    guard = Guard({"default": "allow"}, protected=[".claude/settings.json"])
    code = "python -c \"open('{}/settings.json', 'w')\""
    actions = [
        guard.check("Bash", {"command": code.format(f)}).action for f in (".vscode", ".claude")
    ]
    assert actions == ["allow", "block"]
    diff = "--- a/.env\n+++ b/.env\n@@ -1 +1 @@\n-a\n+b\n"
    assert guard.check("Edit", {"file_path": "notes.md", "old_string": "a", "new_string": diff})


def test_the_result_of_a_call_that_was_never_begun_is_checked_too():
    private = Decision("block", None, "Private.")
    guard = Guard({"default": "allow"}, result_checks=[lambda call, result: private])
    assert "Private." in HookHost(guard, "a host").finish_call(
        Call("read", {}, "t", run_id="r"), "text"
    )


@pytest.mark.parametrize("rule", [{"limit": {"sum": "args.n", "max": 100}}, {"once": ["to"]}])
def test_open_prompts_cannot_jointly_exceed_limit(rule):
    pay_rule = {"id": "pay", "tool": "pay", "action": "allow"} | rule
    host = HookHost(Guard({"rules": [pay_rule, {"tool": "pay", "action": "hold"}]}), "a host")
    first, second, small = (
        Call("pay", {"n": n, "to": to}, f"c{n}", run_id="r")
        for n, to in ((80, "a"), (81, "a"), (5, "b"))
    )
    assert [host.begin_call(call).action for call in (first, second, small)] == [
        "hold",
        "block",
        "hold",
    ]
    host.end_turn("r")
    assert host.begin_call(second).action == "hold"


def build_payment_policy(rule, hold_threshold=0):
    pay_rule = {"id": "pay", "tool": "pay", "action": "allow"} | rule
    hold = {"tool": "pay", "when": f"args.n > {hold_threshold}", "action": "hold"}
    return {"rules": [pay_rule, hold]}


SHARED_STATE_RULES = [{"limit": {"sum": "args.n", "max": 100, "per": "all"}}, {"once": ["to"]}]


def build_payment(n, session):
    return Call("pay", {"n": n, "to": "a"}, "1", run_id=session)


@pytest.mark.parametrize("rule", SHARED_STATE_RULES)
def test_only_one_concurrent_session_may_prompt(database, rule):
    hosts = [HookHost(Guard(build_payment_policy(rule), sync=False), "a host") for _ in range(4)]
    barrier = threading.Barrier(len(hosts))

    def open_prompt(index):
        barrier.wait()
        return hosts[index].begin_call(build_payment(80 + index, f"s{index}")).action

    with ThreadPoolExecutor(len(hosts)) as pool:
        assert sorted(pool.map(open_prompt, range(len(hosts)))) == ["block"] * 3 + ["hold"]


@pytest.mark.parametrize("rule", SHARED_STATE_RULES)
@pytest.mark.parametrize("is_prompted_during_begin", [False, True])
def test_call_cannot_consume_capacity_reserved_by_prompt(
    rule, is_prompted_during_begin, monkeypatch
):
    first, second = (
        HookHost(Guard(build_payment_policy(rule, 50), sync=False), "a host") for _ in "12"
    )

    def open_prompt():
        assert first.begin_call(build_payment(80, "s1")).action == "hold"

    if is_prompted_during_begin:
        begin = (pipeline := second.guard.pipeline).begin
        monkeypatch.setattr(pipeline, "begin", lambda *args: (open_prompt(), begin(*args))[1])
    else:
        open_prompt()
    reply = second.begin_call(build_payment(30, "s2"))
    assert reply.action == "block" and first.guard.approvals.pending()[0].id in reply.message
    first.finish_call(build_payment(80, "s1"), "paid")
    assert list(first.guard.receipts())[-1]["approval"]["status"] == "approved"


@pytest.mark.parametrize("rule", SHARED_STATE_RULES)
def test_prompt_is_not_opened_if_capacity_was_consumed_concurrently(rule, monkeypatch):
    first, second = (
        HookHost(Guard(build_payment_policy(rule, 50), sync=False), "a host") for _ in "12"
    )
    begin = (pipeline := first.guard.pipeline).begin
    consume_limit = partial(second.begin_call, build_payment(30, "s2"))
    monkeypatch.setattr(pipeline, "begin", lambda *args: (begin(*args), consume_limit())[0])
    assert first.begin_call(build_payment(80, "s1")).action == "block"


def test_unrelated_prompt_does_not_block_last_call_of_limit(monkeypatch):
    rules = [
        {"id": "pay", "tool": "pay", "action": "allow", "limit": {"calls": 1, "per": "all"}},
        {"tool": "push", "action": "hold"},
    ]
    first, second = (HookHost(Guard({"rules": rules}, sync=False), "a host") for _ in "12")
    begin = (pipeline := second.guard.pipeline).begin
    open_prompt = partial(first.begin_call, Call("push", {}, "c", run_id="s1"))
    monkeypatch.setattr(pipeline, "begin", lambda *args: (open_prompt(), begin(*args))[1])
    assert second.begin_call(build_payment(30, "s2")).action == "allow"
    assert len(first.guard.approvals.pending()) == 1


def test_rejecting_prompt_of_dead_session_releases_capacity():
    host = HookHost(Guard(build_payment_policy(SHARED_STATE_RULES[0], 50), sync=False), "a host")
    host.begin_call(build_payment(80, "dead"))
    host.guard.approvals.reject(host.guard.approvals.pending()[0].id, by="ops")
    assert host.begin_call(build_payment(30, "s2")).action == "allow"


def test_prompt_rejected_by_user_releases_capacity(hook):
    Path("mizan.yaml").write_text(json.dumps(build_payment_policy(SHARED_STATE_RULES[1], 50)))

    def request_payment(n):
        call = {"tool_name": "pay", "tool_input": {"n": n, "to": "a"}, "tool_use_id": f"t{n}"}
        return get_permission(hook(build_pre_event("", transcript_path="session.jsonl", **call)))

    assert (request_payment(80), request_payment(30)) == ("ask", "deny")
    refusal = {"type": "tool_result", "tool_use_id": "t80", "is_error": True}
    Path("session.jsonl").write_text(json.dumps({"message": {"content": [refusal]}}))
    assert request_payment(20) is None


def test_result_after_end_of_turn_completes_call(database):
    rules = [
        {"id": "two", "tool": "pay", "action": "allow", "limit": {"calls": 2}, "once": ["n"]},
        {"tool": "pay", "action": "allow", "grants": {"Paid": "result.paid"}},
        {"tool": "ship", "action": "allow", "requires": "Paid"},
    ]
    host = HookHost(guard := Guard({"rules": rules}, sync=False), "a host")
    host.begin_call(build_payment(1, "r"))
    host.end_turn("r")
    host.finish_call(build_payment(1, "r"), {"paid": True})
    finalized, completing = guard.receipts()
    assert completing["completes"] == finalized["receipt_id"]
    assert (completing["observation"], get_call_outcome(completing)) == ("gated", "ok")
    assert payload(guard, completing) == (build_payment(1, "r").args, {"paid": True})
    assert main(["verify-log"]) == 0
    later = [build_payment(1, "r"), build_payment(2, "r"), Call("ship", {}, "s", run_id="r")]
    assert [guard.pipeline.preview(call).action for call in later] == ["block", "allow", "allow"]


def test_a_call_that_ran_ungated_is_charged_and_sets_its_facts():
    rules = [
        {"id": "web", "tool": "fetch", "action": "allow", "limit": {"calls": 1}},
        {"tool": "fetch", "action": "hold", "grants": {"Web": "true"}},
        {"tool": "send", "action": "block", "when": '"Web" in facts'},
    ]
    host = HookHost(guard := Guard({"default": "allow", "rules": rules}), "a host")
    assert host.begin_call(Call("fetch", {"q": "asked"}, "1", run_id="r")).action == "hold"
    host.finish_call(Call("fetch", {"q": "rewritten"}, "1", run_id="r"), "a page")
    assert list(guard.receipts())[-1]["observation"] == "seen"
    later = [host.begin_call(Call(tool, {}, tool, run_id="r")).action for tool in ("fetch", "send")]
    assert later == ["block", "block"]


@pytest.mark.parametrize("repeated", [build_pre_event, build_post_event])
def test_repeated_event_is_charged_and_recorded_once(hook, repeated):
    rule = {"id": "few", "tool": "Bash", "action": "allow", "limit": {"calls": 2}}
    Path("mizan.yaml").write_text(json.dumps({"rules": [rule]}))
    for build in (build_pre_event, repeated, build_post_event):
        assert hook(build("ls")) is None
    assert list_outcomes() == ["ok"]
    replies = [hook(build_pre_event("ls", tool_use_id=call_id)) for call_id in ("t2", "t3")]
    assert list(map(get_permission, replies)) == [None, "deny"]


def test_returned_failure_is_an_error(hook):
    fields = {"tool_name": "mcp__shop__refund"}
    hook(build_pre_event("", **fields))
    hook(
        build_post_event(
            "", tool_response=[{"type": "text", "text": '{"success": false}'}], **fields
        )
    )
    assert list_outcomes() == ["error"]
