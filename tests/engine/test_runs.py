"""A call that reads or sets facts needs a run, which can be carried to where the call is made."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from mizan import Blocked, Call, Guard, receipt_tool
from mizan.adapters.asgi import RunMiddleware
from tests.helpers import action, call, payload

POLICY = """
rules:
  - {tool: [look, send], action: allow}
  - {tool: fetch, action: allow, grants: {ReadUntrusted: true}}
  - {tool: send, when: "'ReadUntrusted' in facts", action: hold}
  - {tool: pay, action: allow, requires: SignedIn}
"""
BLOCKED_USER = "  - {tool: look, when: \"user == 'blocked'\", action: block}"


@pytest.fixture
def guard():
    Path("mizan.yaml").write_text(POLICY)
    return Guard(sync=False)


def decide(tool):
    return action(Guard(sync=False), tool)


async def decide_async(tool):
    return decide(tool)


def test_call_that_uses_facts_is_refused_without_a_run(guard):
    assert [action(guard, tool) for tool in ("look", "fetch", "send")] == ["allow", *["block"] * 2]
    assert "guard.run(id=...)" in guard.check("send").reason
    assert "correct it" not in call(guard, "send").message


def test_tool_without_a_run_gives_none_to_its_inner_calls(guard):
    send = receipt_tool(lambda: "sent", guard=guard, tool_name="send")
    look = receipt_tool(lambda: send(), guard=guard, tool_name="look")
    with pytest.raises(Blocked, match="has no run"):
        look()
    with guard.run():
        assert look() == "sent"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("worker", ["thread", "fork", "spawn"])
def test_worker_has_a_run_only_through_bind(guard, worker, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    pool = ThreadPoolExecutor(1)
    if worker != "thread":
        pool = ProcessPoolExecutor(1, multiprocessing.get_context(worker))
    with pool, guard.run(id="chat", user="u", facts=["SignedIn"]) as run:
        assert pool.submit(decide, "pay").result() == "block"
        actions = list(pool.map(run.bind(decide), ["pay", "send", "fetch", "send"]))
        assert actions == ["allow", "allow", "allow", "hold"]
        assert pool.submit(decide, "pay").result() == "block"
    assert len({receipt["user"] for receipt in guard.receipts("chat")} - {None}) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_worker_does_not_escape_a_rule_on_its_user():
    Path("mizan.yaml").write_text(POLICY + BLOCKED_USER)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, Guard(sync=False).run(user="blocked"):
        assert pool.submit(decide, "look").result() == "block"


def test_asgi_request_with_no_run_keeps_its_user():
    Path("mizan.yaml").write_text(POLICY + BLOCKED_USER)
    guard = Guard(sync=False)
    routes = [Route("/", lambda request: PlainTextResponse(action(guard, "look")))]
    options = {"run_id": lambda request: None, "user": lambda request: request.headers["user"]}
    app = Starlette(routes=routes, middleware=[Middleware(RunMiddleware, guard, **options)])
    with TestClient(app) as client:
        actions = [client.get("/", headers={"user": user}).text for user in ("blocked", "other")]
        assert client.get("/").text == "allow"
    assert actions == ["block", "allow"]


def test_bind_covers_work_that_starts_later(guard):
    def generate():
        yield decide("pay")
        yield decide("pay")

    async def generate_async():
        yield decide("pay")

    async def collect(generator):
        return [item async for item in generator]

    run = guard.run(facts=["SignedIn"])
    generator = run.bind(generate)()
    assert (next(generator), decide("pay"), next(generator)) == ("allow", "block", "allow")
    generator.close()
    assert asyncio.run(collect(run.bind(generate_async)())) == ["allow"]
    assert asyncio.run(run.bind(lambda: decide_async("pay"))()) == "allow"


def test_scope_inside_a_bound_generator_does_not_reach_its_consumer(guard):
    def generate():
        with guard.run(id="inner", facts=["SignedIn"]):
            yield decide("pay")
            yield decide("pay")

    actions = [(inner, decide("pay")) for inner in guard.run().bind(generate)()]
    assert (actions, decide("pay")) == ([("allow", "block")] * 2, "block")


def test_empty_run_id_is_an_error(guard):
    with pytest.raises(ValueError, match="`id` must not be empty"):
        guard.run(id="")


def test_bind_takes_a_coroutine_function(guard):
    bound = guard.run(facts=["SignedIn"]).bind(decide_async)
    assert asyncio.run(bound("pay")) == "allow"


@pytest.mark.parametrize("is_async", [False, True])
def test_asgi_middleware_gives_each_conversation_its_run(guard, is_async):
    def handle(request):
        return PlainTextResponse(action(guard, request.path_params["tool"]))

    async def handle_async(request):
        return handle(request)

    async def read_facts(request):
        return ["SignedIn"] if "authorization" in request.headers else []

    options = {"run_id": lambda request: request.headers.get("chat"), "facts": read_facts}
    routes = [Route("/{tool}", handle_async if is_async else handle)]
    app = Starlette(routes=routes, middleware=[Middleware(RunMiddleware, guard, **options)])
    with TestClient(app) as client:
        requests = [("fetch", "a"), ("send", "a"), ("send", "b"), ("send", ""), ("pay", "b")]
        actions = [client.get(f"/{tool}", headers={"chat": chat}).text for tool, chat in requests]
        assert actions == ["allow", "hold", "allow", "block", "block"]
        assert client.get("/pay", headers={"chat": "c", "authorization": "x"}).text == "allow"


def test_checks_get_the_resolved_user_and_run():
    callers = set()

    def record_caller(call, result=None):
        callers.add((call.user, call.run_id))

    guard = Guard({"default": "allow"}, checks=[record_caller], result_checks=[record_caller])
    with guard.run(id="chat", user="alice"):
        call(guard, run_id="overridden")
        leased = guard.begin(Call("pay", {}, lease=60)).receipt_id
    guard.pipeline.leases.resume(leased).finish("done")
    assert callers == {("alice", "chat")}


def test_erasing_a_user_covers_answers_and_requests_that_named_none(guard):
    with guard.run(id="chat") as run:
        guard.preflight("Write to noura@example.com tomorrow.")
        run.check_answer("I will write to noura@example.com.")
        call(guard, "look", user="u-17")
        answer = run.check_answer("I wrote to noura@example.com.").receipt
    other = guard.run(id="other").check_answer("Hello.").receipt
    assert answer["user"] is not None
    erased = {id for receipt in guard.erase(user="u-17") for id in receipt["erased"]["receipts"]}
    assert erased == {receipt["receipt_id"] for receipt in run.receipts}
    assert len(erased) == 4
    assert payload(guard, other)[0] == "Hello."


def test_storage_fault_shows_the_model_no_path(tmp_path):
    (tmp_path / "file").touch()
    guard = Guard({"default": "allow"}, home=tmp_path / "file" / "home")
    with pytest.raises(Blocked) as raised:
        receipt_tool(lambda: "ok", guard=guard)()
    assert str(tmp_path) in raised.value.decision.detail
    assert str(tmp_path) not in str(raised.value)
    assert "correct it" not in str(raised.value)


@pytest.mark.parametrize("run_id", ["chat", None])
def test_asgi_middleware_gives_each_request_its_context(run_id):
    guard = Guard({"rules": [{"tool": "pay", "when": "context.role == 'a'", "action": "allow"}]})
    routes = [Route("/", lambda request: PlainTextResponse(action(guard, "pay")))]
    options = {"run_id": lambda _: run_id, "context": lambda request: request.query_params}
    app = Starlette(routes=routes, middleware=[Middleware(RunMiddleware, guard, **options)])
    with TestClient(app) as client:
        assert [client.get(f"/?role={role}").text for role in "ab"] == ["allow", "block"]
