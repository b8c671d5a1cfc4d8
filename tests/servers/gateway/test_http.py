import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from mizan.core import limits
from tests.servers.gateway.clients import (
    SERVER,
    STATELESS_META,
    StdioClient,
    build_rpc_request,
    read_received_messages,
    start_http_server,
)


@pytest.fixture
def url(guard):
    with start_http_server("gateway", "--no-sync", "--", *SERVER) as url:
        yield url


@pytest.fixture
def http():
    with httpx.Client(timeout=30, limits=httpx.Limits(max_connections=None)) as client:
        yield client


def call_tool(http, url, name, arguments=None, headers=None, **params):
    routing = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name}
    body = build_rpc_request(
        1, "tools/call", name=name, arguments=arguments or {}, _meta=STATELESS_META, **params
    )
    return http.post(url, json=body, headers=routing | (headers or {}))


def test_colliding_request_ids_get_separate_responses(http, url, get_outcomes):
    with ThreadPoolExecutor(100) as pool:
        responses = pool.map(
            lambda n: call_tool(http, url, "slow", {"seconds": 1, "n": n}), range(100)
        )
    results = [response.json()["result"]["content"][0]["text"] for response in responses]
    assert [json.loads(text)["n"] for text in results] == list(range(100))
    assert get_outcomes() == [("slow", "ok")] * 100


def test_a_session_lasts_until_it_is_deleted(http, url):
    session = {
        "mcp-session-id": http.post(url, json=build_rpc_request(1, "initialize")).headers[
            "mcp-session-id"
        ]
    }
    refund = build_rpc_request(2, "tools/call", name="refund", arguments={"amount": 900})
    assert "Too much" in http.post(url, json=refund, headers=session).text
    http.delete(url, headers=session)
    assert http.post(url, json=refund, headers=session).status_code == 404


def test_invalid_headers_and_oversized_body_are_rejected(http, url):
    for headers, status in [
        ({"origin": "https://example.com"}, 403),
        ({"host": "example.com"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"mcp-name": "other"}, 400),
    ]:
        assert call_tool(http, url, "echo", headers=headers).status_code == status
    assert call_tool(http, url, "echo", {"a": "x" * limits.MESSAGE_BYTES}).status_code == 413
    assert read_received_messages() == []


def test_auth_requires_a_valid_agent_token(guard, http, cli):
    refused = cli("gateway", "--port", "0", "--host", "0.0.0.0", "--", *SERVER)
    assert "needs a token" in refused.err
    agent, viewer = (
        {"authorization": f"Bearer {cli('token', 'create', role, '--role', role).out.strip()}"}
        for role in ("agent", "viewer")
    )
    assert agent["authorization"][7:] not in (guard.home / "tokens.json").read_text()
    with start_http_server("gateway", "--auth", "--", *SERVER) as url:
        statuses = [
            call_tool(http, url, "echo", headers=h).status_code for h in ({}, viewer, agent)
        ]
        assert statuses == [401, 403, 200]
        cli("token", "revoke", "agent")
        assert call_tool(http, url, "echo", headers=agent).status_code == 401


@pytest.mark.parametrize("meta", [{}, STATELESS_META], ids=["session", "stateless"])
def test_a_server_over_http(url, meta):
    with StdioClient("gateway", "--home", "outer", "--url", url) as client:
        if not meta:
            assert client.send_request("initialize")["result"]["protocolVersion"]
        response = client.send_request(
            "tools/call", name="echo", arguments={"q": "الرياض"}, _meta=meta
        )
    assert json.loads(response["result"]["content"][0]["text"]) == {"q": "الرياض"}


def is_refused(http, url, name, run=None):
    response = call_tool(http, url, name, headers=run and {"mizan-run": run})
    return response.json()["result"].get("isError", False)


def test_named_run_is_isolated_and_survives_restarts(http, url):
    for name in ("read", "die"):
        call_tool(http, url, name, headers={"mizan-run": "mine"})
    with start_http_server("gateway", "--no-sync", "--", *SERVER) as second_url:
        for gateway_url in (url, second_url):
            assert is_refused(http, gateway_url, "send", "mine")
            assert not is_refused(http, gateway_url, "send", "other")


def test_facts_require_a_named_run(http, url):
    assert [is_refused(http, url, name) for name in ("read", "send", "echo")] == [True, True, False]
    assert "Mizan-Run" in call_tool(http, url, "send").text
    with start_http_server("gateway", "--no-sync", "--run", "r", "--", *SERVER) as named_run_url:
        assert [is_refused(http, named_run_url, name) for name in ("read", "send")] == [False, True]


def test_a_call_that_waits_for_input_is_resumed_only_in_its_own_run(http, url):
    call_tool(http, url, "read", headers={"mizan-run": "tainted"})
    call_tool(http, url, "ask", headers={"mizan-run": "clean"})
    resumed = [
        call_tool(http, url, "ask", headers={"mizan-run": run}, requestState="asked").json()[
            "result"
        ]
        for run in ("tainted", "clean")
    ]
    assert [result["isError"] for result in resumed] == [True, False]


def test_unsent_call_is_not_recorded_as_unknown(guard, get_outcomes):
    with ExitStack() as server:
        url = server.enter_context(start_http_server("gateway", "--home", "inner", "--", *SERVER))
        with StdioClient("gateway", "--url", url) as client:
            client.send_request("tools/call", name="echo", _meta=STATELESS_META)
            server.close()
            assert "error" in client.send_request("tools/call", name="echo", _meta=STATELESS_META)
    assert get_outcomes() == [("echo", "ok"), ("echo", None)]
