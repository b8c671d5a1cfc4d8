"""Cases outside the conformance suite: `protect`, streams, stored history and other processes."""

import asyncio
import json
import threading
import time

import anthropic
import openai
import pytest

import mizan
from integrations_tests.clients.loops import (
    build_result_message,
    build_tool_definition,
    create_client,
    request_completion,
    run_tool_loop,
    start_proxy,
)
from mizan import Decision, Guard, MizanError, receipt_tool
from mizan.adapters import anthropic as anthropic_adapter
from mizan.adapters import openai as openai_adapter
from mizan.adapters.conformance.answers import REFUND_CLAIM
from mizan.adapters.conformance.fixtures import POLICY, Shop, summarize_receipt
from mizan.middleware.options import UnguardedToolWarning
from tests.helpers import output_of, payload

SMALL_REFUND, LARGE_REFUND = (
    ("refund", {"amount": 20, "currency": "SAR"}),
    ("refund", {"amount": 9000}),
)
USER_MESSAGE = {"role": "user", "content": "go"}


@pytest.fixture(params=["protected", "proxy"])
def connect(request, provider):
    def connect(api_format, guard, **options):
        if request.param == "proxy":
            return create_client(api_format, start_proxy(guard, provider.url, **options))
        return mizan.protect(create_client(api_format, provider.url), guard, **options)

    return connect


def run_turn(api_format, client, history=None, is_streamed=False, **options):
    tools = [build_tool_definition(api_format, Shop().refund)]
    return asyncio.run(
        request_completion(
            api_format, client, history or [USER_MESSAGE], tools, is_streamed, **options
        )
    )


def open_stream(api_format, client):
    options = {"model": "m", "stream": True}
    if api_format == "messages":
        return client.messages.create(messages=[USER_MESSAGE], max_tokens=9, **options)
    if api_format == "chat":
        return client.chat.completions.create(messages=[USER_MESSAGE], **options)
    return client.responses.create(input="go", **options)


def summarize_calls(guard):
    return [summarize_receipt(receipt) for receipt in guard.receipts() if receipt["kind"] == "call"]


@pytest.mark.parametrize("is_async", [False, True])
def test_protect_guards_a_client_and_its_copies(provider, guard, api_format, is_async):
    protect = (anthropic_adapter if api_format == "messages" else openai_adapter).protect
    client, shop = create_client(api_format, provider.url, is_async), Shop()
    assert protect(client, guard) is client
    provider.script_turns([[LARGE_REFUND], [SMALL_REFUND]])
    asyncio.run(run_tool_loop(api_format, client.with_options(timeout=9), shop.tools, False))
    assert shop.effects == [("refund", 20, "SAR")]
    assert summarize_calls(guard) == [("refund", "blocked", None), ("refund", "allowed", "ok")]
    provider.script_turns([[LARGE_REFUND]])
    assert run_turn(api_format, create_client(api_format, provider.url))[1], (
        "an unprotected client must still get the call"
    )


def test_client_protected_twice_evaluates_call_once(provider, guard):
    client = mizan.protect(mizan.protect(create_client("chat", provider.url), guard), guard)
    provider.script_turns([[SMALL_REFUND]])
    undo = mizan.patch_openai(guard)
    try:
        asyncio.run(run_tool_loop("chat", client, Shop().tools, False))
    finally:
        undo()
    assert summarize_calls(guard) == [("refund", "allowed", "ok")]


def test_undo_removes_patch(provider, guard):
    client = create_client("chat", provider.url)
    provider.script_turns([[LARGE_REFUND], [LARGE_REFUND]])
    undo = mizan.patch_openai(guard)
    copy = client.with_options(timeout=9)
    calls = run_turn("chat", copy)[1]
    undo()
    assert calls == []
    assert run_turn("chat", copy)[1]


def test_protect_rejects_unsupported_client_or_option(provider, guard):
    with pytest.raises(TypeError, match="openai or anthropic client"):
        mizan.protect(object(), guard)
    with pytest.raises(TypeError, match="preflight"):
        openai_adapter.protect(create_client("chat", provider.url), guard, preflight=True)
    vertex = anthropic.AnthropicVertex(
        region="r", project_id="p", access_token="t", base_url=provider.url
    )
    with pytest.raises(MizanError, match="cannot guard AnthropicVertex"):
        mizan.protect(vertex, guard)


def test_other_process_records_result_without_agents_sdk(provider, guard):
    provider.script_turns([[SMALL_REFUND]])
    history = [USER_MESSAGE]
    client = mizan.protect(create_client("chat", provider.url), guard)
    ((call_id, _, _),) = run_turn("chat", client, history)[1]
    assert summarize_calls(guard) == []
    code = """
        import json, sys
        sys.modules["agents"] = None
        import openai
        from mizan import Guard
        from mizan.adapters.openai import protect
        url, home, policy, history = json.loads(sys.argv[1])
        client = protect(openai.OpenAI(base_url=url, api_key="k"), Guard(policy, home=home))
        client.chat.completions.create(model="m", messages=history)
    """
    history.append(build_result_message("chat", call_id, "refunded"))
    output_of(code, json.dumps([provider.url, str(guard.home), POLICY, history]))
    assert summarize_calls(guard) == [("refund", "allowed", "ok")]
    assert payload(guard, next(guard.receipts()))[1] == "refunded"


def test_a_withheld_result_stays_withheld_for_another_client(provider, connect, api_format):
    def create_guard():
        refusal = Decision("block", "own", "Not for you.")
        return Guard(POLICY, sync=False, result_checks=[lambda call, result: refusal])

    provider.script_turns([[SMALL_REFUND]])
    history = [USER_MESSAGE]
    ((call_id, _, _),) = run_turn(api_format, connect(api_format, create_guard()), history)[1]
    history.append(build_result_message(api_format, call_id, "PRIVATE"))
    for _ in "12":
        run_turn(api_format, connect(api_format, create_guard()), history)
        assert "PRIVATE" not in (sent_input := json.dumps(provider.received_requests[-1][2]))
        assert "Not for you." in sent_input


def test_decorated_helper_inherits_run_id_of_open_call_but_not_user(provider, guard):
    client = mizan.protect(create_client("chat", provider.url), guard, run_id="chat", user="u-17")
    profile = receipt_tool(lambda owner: "a profile", guard=guard, tool_name="profile")
    helper = receipt_tool(lambda: "found", guard=guard, tool_name="search_all")
    provider.script_turns([[SMALL_REFUND]])

    async def run_application():
        history = [USER_MESSAGE]
        ((call_id, _, _),) = (await request_completion("chat", client, history, []))[1]
        helper()
        with pytest.raises(mizan.Blocked):
            profile("u-17")
        with guard.run():
            helper()
        await request_completion(
            "chat", client, [*history, build_result_message("chat", call_id, "refunded")], []
        )
        helper()

    asyncio.run(run_application())
    subjects = [receipt["subject"] for receipt in guard.receipts()]
    assert [
        subject["run_id"] == "chat" for subject in subjects if subject["tool"] == "search_all"
    ] == [1, 0, 0]


def test_stream_forwards_text_and_buffers_calls_until_evaluated(
    provider, guard, connect, api_format
):
    text_received, wait_results, received = threading.Event(), [], ""

    def pause_before_call(events):
        for event in events:
            if "refund" in json.dumps(event) and not wait_results:
                wait_results.append(text_received.wait(10))
            yield event

    provider.script_turns([["Hello", SMALL_REFUND, ("delete_account", {"name": "PRIVATE"})]])
    provider.transform_events = pause_before_call
    for event in open_stream(api_format, connect(api_format, guard)):
        received += event.model_dump_json(warnings=False)
        if "Hello" in received:
            text_received.set()
        if "refund" in received:
            assert summarize_calls(guard) == [("delete_account", "blocked", None)]
    assert wait_results == [True]
    assert "refund" in received
    assert "Mizan blocked" in received
    assert "PRIV" not in received


def test_call_in_truncated_stream_is_dropped(provider, guard, connect, api_format):
    provider.script_turns([["Hello", SMALL_REFUND]])
    provider.transform_events = lambda events: events[:-2]
    received = "".join(
        event.model_dump_json(warnings=False)
        for event in open_stream(api_format, connect(api_format, guard))
    )
    assert "Hello" in received
    assert "refund" not in received
    assert list(guard.receipts()) == []


def test_truncated_arguments_are_refused(provider, guard, connect, api_format, is_streamed):
    provider.script_turns([[("refund", '{"amount": 2')]])
    text, calls = run_turn(api_format, connect(api_format, guard), is_streamed=is_streamed)
    assert (calls, summarize_calls(guard)) == ([], [("refund", "blocked", None)])
    assert text.startswith("Mizan blocked")


def test_stored_conversation_gets_results_for_refused_calls(provider, guard, connect):
    client = connect("responses", guard)
    provider.script_turns([[LARGE_REFUND, SMALL_REFUND], [LARGE_REFUND]])
    first_response = client.responses.create(model="m", input="go")
    refused_id, allowed_id = provider.call_ids
    assert [item.type for item in first_response.output] == ["message", "function_call"]
    results = [build_result_message("responses", allowed_id, "refunded")]
    second_response = client.responses.create(
        model="m", input=results, previous_response_id=first_response.id
    )
    sent_input = provider.received_requests[-1][2]["input"]
    assert [item["call_id"] for item in sent_input] == [refused_id, allowed_id]
    assert "did not run" in sent_input[0]["output"]
    client.responses.create(model="m", input="Why?", previous_response_id=second_response.id)
    output, question = provider.received_requests[-1][2]["input"]
    assert (output["call_id"], question["content"]) == (provider.call_ids[2], "Why?")
    assert [action for _, action, _ in summarize_calls(guard)] == ["blocked", "allowed", "blocked"]
    assert len({receipt["subject"]["run_id"] for receipt in guard.receipts()}) == 1


@pytest.mark.parametrize("action", ["block", "retry"])
def test_a_false_answer_is_an_error(provider, connect, api_format, is_streamed, action):
    client = connect(api_format, Guard(POLICY | {"claims": {"action": action}}, sync=False))
    provider.script_turns([[LARGE_REFUND], [REFUND_CLAIM]])
    with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
        asyncio.run(run_tool_loop(api_format, client, Shop().tools, is_streamed))
    assert "mizan_refusal" in json.dumps(raised.value.body)
    assert is_streamed or raised.value.status_code == 422
    assert len(provider.received_requests) == 2


def test_answer_is_checked_when_the_user_function_raises(provider, guard, connect):
    client = connect("chat", guard, user=lambda request: request["user"])
    provider.script_turns([[LARGE_REFUND], [REFUND_CLAIM]])
    asyncio.run(run_tool_loop("chat", client, Shop().tools, False))
    assert list(guard.receipts())[-1]["verification"] == "tampered"


def test_a_background_response_with_tools_is_never_sent(provider, guard, connect):
    with pytest.raises(openai.UnprocessableEntityError, match="background"):
        run_turn("responses", connect("responses", guard), background=True)
    assert provider.received_requests == []


def test_provider_error_is_forwarded(provider, guard, connect):
    provider.status = 429
    with pytest.raises(openai.RateLimitError) as raised:
        run_turn("chat", connect("chat", guard))
    assert raised.value.response.json()["echo"]["model"] == "m"


def test_a_batch_is_said_to_be_unguarded(provider, guard):
    client = mizan.protect(create_client("messages", provider.url), guard)
    with pytest.warns(UnguardedToolWarning, match="batches"):
        client.messages.batches.create(requests=[])


@pytest.mark.filterwarnings("error:Mizan does not gate")
@pytest.mark.parametrize("resource", ["responses", "realtime"])
def test_a_websocket_is_said_to_be_unguarded(provider, guard, resource):
    client = mizan.protect(create_client("chat", provider.url), guard).with_options(timeout=9)
    options = {"model": "m"} if resource == "realtime" else {}
    with pytest.raises(UnguardedToolWarning, match="WebSocket"):
        getattr(client, resource).connect(**options)._prepare_url()


@pytest.mark.parametrize("review_action", ["approve", "reject", None])
def test_held_call_waits_for_approval(provider, connect, api_format, is_streamed, review_action):
    guard = Guard({"rules": [{"tool": "refund", "action": "hold"}]}, sync=False)

    def review_pending_call():
        while not (pending := guard.approvals.pending()):
            time.sleep(0.01)
        getattr(guard.approvals, review_action)(pending[0].id, by="ops")

    provider.script_turns([[SMALL_REFUND]])
    if review_action:
        threading.Thread(target=review_pending_call, daemon=True).start()
    text, calls = run_turn(
        api_format,
        connect(api_format, guard, wait=30 if review_action else 0.05),
        is_streamed=is_streamed,
    )
    assert len(calls) == (review_action == "approve")
    assert text.startswith(
        {"approve": "", "reject": "Mizan blocked", None: "Mizan held"}[review_action]
    )


def test_a_tool_that_the_provider_ran_is_named_and_recorded(provider, guard, connect):
    def add_web_search(events):
        search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
        events[-1]["response"]["output"].append(search)
        return events

    provider.transform_events = add_web_search
    with pytest.warns(UnguardedToolWarning, match="web_search"):
        list(open_stream("responses", connect("responses", guard)))
    assert [receipt["observation"] for receipt in guard.receipts()] == ["seen"]


def test_result_without_open_call_is_withheld(provider, connect, api_format):
    guard = Guard(POLICY, sync=False, result_checks=[lambda call, result: None])
    provider.script_turns([[SMALL_REFUND]])
    history = [USER_MESSAGE]
    ((call_id, _, _),) = run_turn(api_format, create_client(api_format, provider.url), history)[1]
    history.append(build_result_message(api_format, call_id, "PRIVATE"))
    run_turn(api_format, connect(api_format, guard), history)
    assert "PRIVATE" not in json.dumps(provider.received_requests[-1][2])
