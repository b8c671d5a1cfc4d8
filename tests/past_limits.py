"""Exceeds each limit. `python -m tests.past_limits CASE` runs one case under resource limits.

Timeouts are shortened. Every other limit is exceeded at its real value.
"""

import asyncio
import io
import json
import logging
import resource
import sqlite3
import sys
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

from mizan import Call, Guard
from mizan.cli import main
from mizan.core import limits
from tests.helpers import call, outcomes, payload, record

MEMORY_BYTES, CPU_SECONDS = 2**31, 60

CASES = {}
ROWS = {}
"""Maps the prefix of a row in docs/limits.md to the names of that row's limits."""


def covers_row(row, names=""):
    def register(case):
        ROWS.setdefault(row, []).extend(names.split())
        CASES[case.__name__] = case
        return case

    return register


def run_failing_command(*arguments):
    with redirect_stderr(io.StringIO()) as text, redirect_stdout(text):
        assert main(list(arguments)) != 0
    return text.getvalue()


def capture_error(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("expected an exception, but none was raised")


def create_huge_file(prefix=""):
    """Create a sparse file that is larger than MEMORY_BYTES, and return its name."""
    with Path("huge").open("w") as file:
        file.write(prefix)
        file.truncate(2 * MEMORY_BYTES)
    return "huge"


def build_nested_list(depth):
    value = "x"
    for _ in range(depth):
        value = [value]
    return value


def build_guard(*rules, **settings):
    return Guard({"default": "allow", "rules": list(rules), **settings}, sync=False)


def is_too_large(tool, **args):
    decision = Guard().check(tool, args)
    return decision.action == "block" and "checks.too-large" in decision.reason


@covers_row("A policy, its", "POLICY_BYTES POLICY_NODES POLICY_DEPTH")
def policies():
    assert "larger than the limit" in run_failing_command("policy", "check", create_huge_file())
    assert "larger than the limit" in run_failing_command("gateway", "--config", create_huge_file())
    doubling_aliases = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60))
    Path("a.yaml").write_text("\n".join(("a0: &a0 x", *doubling_aliases)))
    assert f"more than {limits.POLICY_NODES:,} values" in run_failing_command(
        "policy", "check", "a.yaml"
    )
    Path("a.yaml").write_text("- " * 100_000)
    assert f"more than {limits.POLICY_DEPTH} deep" in run_failing_command(
        "policy", "check", "a.yaml"
    )


@covers_row("Files that a policy includes", "INCLUDED_FILES")
def included_files():
    for index in range(limits.INCLUDED_FILES + 1):
        Path(f"{index}.yaml").write_text(f"include: {index + 1}.yaml")
    assert "can include at most" in run_failing_command("policy", "check", "0.yaml")


@covers_row("Steps of")
def steps_of_a_condition():
    guard = build_guard({"tool": "a", "when": "args.x.exists(n, n < 0)", "action": "block"})
    assert guard.check("a", {"x": [1] * 9_999}).allowed
    assert "limit on list length" in guard.check("a", {"x": [1] * 10_001}).reason


@covers_row("A call's arguments", "PAYLOAD_BYTES VALUE_DEPTH")
def arguments():
    for value in (
        "x" * limits.PAYLOAD_BYTES,
        build_nested_list(limits.VALUE_DEPTH + 1),
        build_nested_list(10_000),
    ):
        assert not call(build_guard(), args={"x": value}).allowed


@covers_row("Commands, SQL", "CHECKED_CHARS")
def checked_text():
    assert is_too_large("Bash", command="a" * (limits.CHECKED_CHARS + 1))
    assert is_too_large("Bash", command="x=a; " + "x=$x$x; " * 60)
    assert is_too_large("Bash", command="touch " + "{a,b}" * 60)
    assert is_too_large("execute_sql", query=f"SELECT '{'a' * limits.MIB}' FROM FROM")


@covers_row("Nesting of a command", "SHELL_DEPTH SQL_DEPTH")
def nesting():
    depth = limits.SHELL_DEPTH + 1
    assert is_too_large("Bash", command=f"{'echo $(' * depth}a{')' * depth}")
    depth = limits.SQL_DEPTH + 1
    assert is_too_large("execute_sql", query=f"SELECT {'(' * depth}1{')' * depth}")


@covers_row("One pipeline", "SHELL_PIPES PATH_CHARS")
def pipes_and_paths():
    assert is_too_large("Bash", command="a" + " | a" * (limits.SHELL_PIPES + 1))
    assert is_too_large("write_file", path="./" * (limits.PATH_CHARS // 2) + "ab")
    assert Guard().check("Bash", {"command": f"cat '{'[' * 30_000}'; " * 20}).allowed


@covers_row("A URL's host", "HOST_CHARS")
def hosts():
    url = f"https://{'a' * limits.HOST_CHARS}.example.com/"
    assert Guard().check("fetch", {"url": url}).rule_id == "url.unparsed"


@covers_row("Parsing a broken", "SHELL_PARSE_SECONDS")
def broken_commands():
    limits.SHELL_PARSE_SECONDS = 0.1
    assert is_too_large("Bash", command="echo " + "<" * limits.MIB)


@covers_row("Constrained text", "CONSTRAINED_CHARS")
def constrained_text():
    schema = {"x-mtg": {"script": "latn", "mode": "enforced"}}
    guard = build_guard({"tool": "a", "action": "allow", "args": {"x": schema}})
    assert guard.check("a", {"x": "word"}).allowed
    assert not guard.check("a", {"x": "a" * (limits.CONSTRAINED_CHARS + 1)}).allowed


@covers_row("A request given", "PROMPT_CHARS")
def requests():
    from mizan.prompt import preflight

    assert "over preflight's limit" in capture_error(preflight, "a" * (limits.PROMPT_CHARS + 1))
    assert preflight("?" * (limits.PROMPT_CHARS - 1) + "a").ok


@covers_row("An answer", "REPLY_CHARS")
@covers_row("The claims in", "SIGNED_CLAIMS")
def answers():
    with build_guard().run() as run:
        (claim,) = run.check_answer("a" * (limits.REPLY_CHARS + 1)).claims
        long_answer = run.check_answer(" ".join(f"It cost ${n}." for n in range(1000, 1300)))
    assert claim.verdict == "unverified"
    assert len(long_answer.receipt["claims"]) == limits.SIGNED_CLAIMS < len(long_answer.claims)


@covers_row("A transcript, or", "TRANSCRIPT_BYTES")
@covers_row("A file of tool", "TOOL_FILE_BYTES")
@covers_row("A receipt, a line", "RECEIPT_BYTES KEY_FILE_BYTES")
def files():
    key = "--public-key", "0" * 64
    for limit, arguments in [
        (limits.TRANSCRIPT_BYTES, ("audit",)),
        (limits.TRANSCRIPT_BYTES, ("check-claims",)),
        (limits.TOOL_FILE_BYTES, ("scan",)),
        (limits.TOOL_FILE_BYTES, ("check-schema",)),
        (limits.PAYLOAD_BYTES, ("eval",)),
        (limits.RECEIPT_BYTES, ("verify", *key)),
        (limits.RECEIPT_BYTES, ("verify-log", *key)),
        (limits.KEY_FILE_BYTES, ("verify", "a", "--public-key")),
        (limits.KEY_FILE_BYTES, ("verify", "a", *key, "--checkpoint")),
    ]:
        assert f"limit of {limit:,} bytes" in run_failing_command(*arguments, create_huge_file()), (
            arguments
        )
    assert f"limit of {limits.KEY_FILE_BYTES:,}" in run_failing_command(
        "verify", create_huge_file("mizan/"), *key
    )


@covers_row("A disclosure", "DISCLOSURE_BYTES")
def disclosures():
    file = create_huge_file('{"disclosure": "mizan.disclosure/0"')
    assert f"limit of {limits.DISCLOSURE_BYTES:,} bytes" in run_failing_command("verify", file)


@covers_row("A descriptor, or", "SCANNED_BYTES VALUE_DEPTH")
def descriptors():
    from mizan.mcpscan import scan_tool

    for value in ("a " * limits.SCANNED_BYTES, build_nested_list(limits.VALUE_DEPTH + 1)):
        (finding,) = scan_tool({"name": "a", "description": value}).findings
        assert (finding.rule_id, finding.severity) == ("R-LIMIT-001", "high")


@covers_row("An MCP message", "MESSAGE_BYTES MESSAGE_DEPTH")
@covers_row("Pages of", "LISTED_PAGES")
def messages():
    from mizan.servers.gateway.messages import build_result_response, parse
    from mizan.servers.gateway.requester import RpcRequester

    assert "is over" in capture_error(parse, b" " * (limits.MESSAGE_BYTES + 1))
    for depth in (limits.MESSAGE_DEPTH, 100_000):
        assert "nests more" in capture_error(
            parse, b'{"result":%b%b}' % (b"[" * depth, b"]" * depth)
        )

    async def reply_with_next_cursor(request):
        requester.resolve_response(build_result_response(request, {"nextCursor": "more"}))

    async def list_all():
        return [page async for page in requester.request_pages("tools/list", {})]

    requester = RpcRequester(reply_with_next_cursor, None)
    assert f"past {limits.LISTED_PAGES:,} pages" in capture_error(asyncio.run, list_all())


@covers_row("A hook's event", "PAYLOAD_BYTES CONVERSATION_BYTES")
def hooks():
    from mizan.adapters.claude.transcript import read_answer_context

    with Path(create_huge_file()).open() as sys.stdin:
        assert "larger than the limit" in run_failing_command("hook", "claude")
    early, late = (json.dumps({"type": "user", "message": {"content": t}}) for t in ("a", "b"))
    Path("s.jsonl").write_text(f"{early}\n{' ' * limits.CONVERSATION_BYTES}\n{late}\n")
    assert list(read_answer_context("s.jsonl")[0]) == ["b"]


@covers_row("An entry of", "MESSAGE_BYTES")
@covers_row("Imported calls", "UNANSWERED_CALLS")
@covers_row("The results that", "EVIDENCE_CHARS EVIDENCE_PART_CHARS")
def imports():
    from mizan.claims.recent import RecentEvidence
    from mizan.tooling.transcripts.events import CallEvent, Origin
    from mizan.tooling.transcripts.pairing import pair_calls

    Path("s.jsonl").write_text("a" * 2 * limits.MESSAGE_BYTES)
    assert "entry over 16 MiB" in run_failing_command("import", "claude", "s.jsonl")
    origin = Origin("run", "agent", None, 0)
    call_events = (
        CallEvent((n,), origin, str(n), "a", {}) for n in range(limits.UNANSWERED_CALLS + 1)
    )
    assert [
        step.call.call_id for step in pair_calls(call_events, 0) if step.ending == "unknown"
    ] == ["0"]

    def list_verified_claims():
        claims = evidence.verify_reply("The references are AB12345 and XY98760.")
        return [claim.text for claim in claims if claim.verdict == "verified"]

    evidence, padding = RecentEvidence(lambda _: ()), " " * limits.EVIDENCE_PART_CHARS
    evidence.add("c", "get", {}, f"AB12345{padding}XY98760", "ok")
    assert list_verified_claims() == ["AB12345"]
    for _ in range(2 * limits.EVIDENCE_CHARS // len(padding)):
        evidence.add("c", "get", {}, padding, "ok")
    assert list_verified_claims() == []


@covers_row("The wait for a hook", "CALL_LEASE_SECONDS")
def unreported_calls():
    from mizan.middleware.hook_host import HookHost

    limits.CALL_LEASE_SECONDS = 0.01
    HookHost(build_guard(), "host").begin_call(Call("a", {}, "c1", run_id="r1"))
    time.sleep(0.1)
    record(guard := build_guard())
    assert sorted(outcomes(guard)) == ["ok", "unknown"]


@covers_row("A provider's response", "RESPONSE_BYTES CALLS_IN_RESPONSE")
def responses():
    from mizan.adapters.clients import bodies
    from mizan.adapters.clients.exchange import Exchange, find_api_format
    from mizan.adapters.clients.session import ClientState
    from mizan.middleware.stack import GuardBinding

    def create_exchange():
        wire_format = find_api_format("POST", "/chat/completions")
        return Exchange(ClientState(GuardBinding(build_guard())), wire_format, b'{"messages": []}')

    tool_call = {"type": "function", "function": {"name": "a", "arguments": "{}"}}
    calls = [tool_call | {"id": f"c{n}"} for n in range(limits.CALLS_IN_RESPONSE + 1)]
    response = json.dumps({"choices": [{"message": {"tool_calls": calls}}]}).encode()
    assert (
        b"refused a response with over"
        in bodies.evaluate_response_body(create_exchange(), response)[1]
    )
    stream = bodies.ResponseStreamFilter(create_exchange())
    for _ in range(limits.RESPONSE_BYTES // limits.MIB):
        stream.feed(b'data: {"choices": [], "padding": "%b"}\n\n' % (b"a" * limits.MIB))
    assert b"stopped a response of over" in stream.end()


@covers_row("Sessions of one", "GATEWAY_SESSIONS")
def gateway_sessions():
    import httpx

    from tests.servers.gateway.clients import build_rpc_request, start_http_server

    Path("mizan.yaml").write_text("default: allow")
    reply = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}})
    server = "sh", "-c", f"while read line; do echo '{reply}'; done"
    with start_http_server("gateway", "--no-sync", "--", *server) as url, httpx.Client() as http:
        session_ids = [
            http.post(url, json=build_rpc_request(1, "initialize"), timeout=30).headers[
                "mcp-session-id"
            ]
            for _ in range(limits.GATEWAY_SESSIONS + 1)
        ]
        responses = (
            http.post(url, json=build_rpc_request(1, "ping"), headers={"mcp-session-id": session})
            for session in session_ids[:2]
        )
        assert [response.status_code for response in responses] == [404, 200]


@covers_row("A request to the", "REQUEST_BYTES MESSAGE_BYTES MESSAGE_DEPTH REQUEST_SECONDS")
@covers_row("Event streams", "EVENT_STREAMS")
def console_requests():
    from contextlib import ExitStack

    import httpx

    from mizan.servers.console.service import read_request_body
    from tests.servers.console.server import Console

    deep = json.dumps({"tool": "search", "args": {"x": build_nested_list(limits.MESSAGE_DEPTH)}})
    client = httpx.Client(timeout=30, limits=httpx.Limits(max_connections=None))
    with Console() as console, client, ExitStack() as streams:
        for role, path, body, status in [
            ("approver", "/api/approvals/a/approve", " " * (limits.REQUEST_BYTES + 1), 413),
            ("agent", "/api/begin", " " * (limits.MESSAGE_BYTES + 1), 413),
            ("agent", "/api/begin", deep, 400),
        ]:
            response = console.send_request(role, "POST", path, content=body)
            assert response.status_code == status, response.text
        url, headers = f"{console.url}/api/events", console.build_auth_headers("viewer")
        status_codes = [
            streams.enter_context(client.stream("GET", url, headers=headers)).status_code
            for _ in range(limits.EVENT_STREAMS + 1)
        ]
        assert status_codes == [200] * limits.EVENT_STREAMS + [429]
    limits.REQUEST_SECONDS = 0.01
    stalled_request = build_request(receive=lambda: asyncio.sleep(60))
    assert "not sent in time" in capture_error(asyncio.run, read_request_body(stalled_request, 1))


def build_request(receive=None, **headers):
    from starlette.requests import Request

    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "headers": raw_headers, "server": ("localhost", 1)}, receive)


@covers_row("Requests a second", "REVIEWER_RATE AGENT_RATE ANONYMOUS_RATE")
@covers_row("Event streams", "SESSIONS_PER_REVIEWER")
@covers_row("A sign-in link", "INVITATION_SECONDS SESSION_SECONDS")
def console_access():
    from mizan.servers.console import access
    from mizan.store.home import Home
    from mizan.store.tokens import Tokens

    now, tokens = 0, Tokens(Home(Path("home").absolute()))
    access.time = SimpleNamespace(time=lambda: now, monotonic=lambda: now)
    access_control = access.AccessControl(tokens, None, is_local=True)

    def count_allowed_requests(token):
        request = build_request(authorization=f"Bearer {token}")
        for count in range(10_000):
            try:
                access_control.authorize_request(request, ("viewer", "agent"))
            except access.HttpProblem as problem:
                if problem.status == 429:
                    return count
        return None

    reviewer, agent = (tokens.create(role, role) for role in ("viewer", "agent"))
    rates = {reviewer: limits.REVIEWER_RATE, agent: limits.AGENT_RATE, "no": limits.ANONYMOUS_RATE}
    for token, (rate, burst) in rates.items():
        assert count_allowed_requests(token) == burst
        now += 1
        assert count_allowed_requests(token) == rate

    def is_signed_in(cookie):
        return (
            access_control.resolve_holder(build_request(cookie=f"mizan_session_1={cookie}"))
            is not None
        )

    cookies = [
        access_control.sign_in(build_request(), token=reviewer)
        for _ in range(limits.SESSIONS_PER_REVIEWER + 1)
    ]
    assert list(map(is_signed_in, cookies)) == [False] + [True] * limits.SESSIONS_PER_REVIEWER
    code = access_control.create_invitation(tokens.find_holder(reviewer))
    now += limits.INVITATION_SECONDS
    assert "expired" in capture_error(access_control.sign_in, build_request(), code=code)
    now += limits.SESSION_SECONDS
    assert not is_signed_in(cookies[-1])


@covers_row("Notifications waiting", "QUEUED_NOTIFICATIONS")
@covers_row("The wait for notif", "NOTIFICATION_FLUSH_SECONDS")
def notifications():
    import atexit

    from mizan.notify.outbox import Outbox

    logging.basicConfig(stream=(log := io.StringIO()))
    outbox, unset_event = Outbox("the hook"), threading.Event()
    accepted_count = sum(
        outbox.post(unset_event.wait) for _ in range(2 * limits.QUEUED_NOTIFICATIONS)
    )
    assert accepted_count - limits.QUEUED_NOTIFICATIONS in (0, 1)  # one may be in flight
    limits.NOTIFICATION_FLUSH_SECONDS = 0.01
    atexit._run_exitfuncs()
    assert f"did not get {accepted_count} notifications" in log.getvalue()


@covers_row("Open runs", "GOVERNED_RUNS")
def governed_runs():
    from mizan.servers.governance.service import GovernanceService

    service = GovernanceService(build_guard(), None)
    runs = [service.agent_start(None)["run_id"] for _ in range(limits.GOVERNED_RUNS + 1)]
    assert service.agent_audit(None, runs[1])
    assert "no such run" in capture_error(service.agent_audit, None, runs[0])


@covers_row("Facts that", "UNCERTAIN_FACTS")
def uncertain_facts():
    grants = {f"F{n}": True for n in range(limits.UNCERTAIN_FACTS + 1)}
    guard = build_guard(
        {"tool": "a", "action": "allow", "grants": grants},
        {"tool": "b", "action": "block", "when": "size(facts) > 100"},
    )
    with guard.run():
        running = guard.begin(Call("a", {}))
        assert not call(guard, "b").allowed
        running.finish("done")
        assert call(guard, "b").allowed


@covers_row("A formula", "FORMULA_DEPTH FORMULA_CHARS")
@covers_row("A proof for", "PROOF_SECONDS PROOF_BYTES")
def formulas():
    from benchmarks.iltp import pigeonhole
    from mizan.logic import parse, prove

    assert "ValueError" in capture_error(parse, "~" * (limits.FORMULA_DEPTH + 1) + "a")
    assert "longer than" in capture_error(parse, "a" * (limits.FORMULA_CHARS + 1))
    assert "Undecided" in capture_error(prove, *pigeonhole(12, valid=True))
    long = "A" * limits.PROOF_BYTES
    guard = build_guard({"tool": "a", "action": "allow", "requires": "B"}, axioms=[f"{long} & B"])
    with guard.run():
        assert "too long for a receipt" in guard.check("a", {}).reason


@covers_row("A result's size", "PAYLOAD_BYTES")
@covers_row("A result's nesting", "VALUE_DEPTH")
@covers_row("Objects that", "OBJECT_DEPTH")
def results():
    from mizan.cli.evidence import Archive

    guard, inner = build_guard(), "innermost"
    large = record(guard, result="a" * limits.PAYLOAD_BYTES)
    assert large["output"]["hash"]
    assert Archive(str(guard.home)).load_payload(large).output == b""
    assert "too-deep" in str(payload(guard, record(guard, result=build_nested_list(10_000)))[1])
    for depth in range(1, limits.OBJECT_DEPTH + 2):
        stored = payload(guard, record(guard, result=(inner := SimpleNamespace(x=inner))))[1]
        assert ("innermost" in str(stored)) == (depth <= limits.OBJECT_DEPTH)


@covers_row("A tool, agent", "NAME_CHARS NAME_BYTES")
@covers_row("A summary", "SUMMARY_CHARS")
def names():
    from mizan import receipt_tool

    guard = build_guard()
    assert len(record(guard, "a" * limits.MIB)["subject"]["tool"]) == limits.NAME_CHARS
    wide = record(guard, "\u0800" * limits.NAME_CHARS)["subject"]["tool"]
    assert len(wide.encode()) <= limits.NAME_BYTES
    (tool := receipt_tool(guard=guard, redact=False)(lambda: "a" * 1000))()
    assert len(tool.last_receipt["output"]["summary"]) == limits.SUMMARY_CHARS


@covers_row("The wait for another", "STORE_WAIT_SECONDS")
def locked_stores():
    limits.STORE_WAIT_SECONDS = 0.05
    record(guard := build_guard())
    other = sqlite3.connect(guard.home / "receipts.db")
    other.execute("BEGIN IMMEDIATE")
    assert not call(guard).allowed
    other.close()


@covers_row("A gateway's unfinished tasks", "OPEN_TASKS INPUT_SECONDS")
def gateway_tasks():
    from mizan.servers.gateway.messages import Message
    from mizan.servers.gateway.outcomes import OutcomeTracker

    def is_still_open(result):
        return tracker.track_interim_response(
            guard.begin(Call("slow", {})), request, Message.from_data({"id": 1, "result": result})
        )

    tracker = OutcomeTracker(guard := build_guard())
    request = Message.from_data(
        {"id": 1, "method": "tools/call", "params": {"name": "slow", "requestState": "s"}}
    )
    assert all(is_still_open({"task": {"taskId": str(n)}}) for n in range(limits.OPEN_TASKS + 1))
    assert outcomes(guard) == ["unknown"]
    limits.INPUT_SECONDS = 0
    assert is_still_open({"resultType": "input_required", "requestState": "s"})
    assert tracker.pop_resumed_attempt(request) is None
    assert outcomes(guard) == ["unknown", "cancelled"]
    tracker.close()


@covers_row("Notices that an HTTP client", "UNREAD_NOTIFICATIONS")
def unread_notices():
    from mizan.servers.gateway.messages import Message
    from mizan.servers.gateway.sessions import Session

    session = Session(lambda receive: receive, None, is_shared=False)
    for _ in range(limits.UNREAD_NOTIFICATIONS + 1):
        session.connection(Message.from_data({"method": "notifications/tools/list_changed"}))
    assert session.unsolicited_messages.qsize() == limits.UNREAD_NOTIFICATIONS


if __name__ == "__main__":
    # Not RLIMIT_AS, because libraries reserve far more address space than they use.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    CASES[sys.argv[1]]()
