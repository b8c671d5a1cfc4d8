"""The proxy's HTTP behaviour. Every connection is to a loopback server that the test started."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from integrations_tests.clients.loops import start_proxy
from integrations_tests.clients.provider import Provider
from mizan import MizanError
from mizan.adapters.clients.proxy import Proxy
from mizan.adapters.conformance.fixtures import summarize_receipt
from tests.helpers import payload

CHAT_PATH = "/v1/chat/completions"
CHAT_REQUEST = {"model": "m", "messages": [{"role": "user", "content": "go"}]}
API_KEY = "sk-only-for-this-test"


def post_json(url, path, body=CHAT_REQUEST, **headers):
    headers = {"content-type": "application/json"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request(
            "POST", path, body if isinstance(body, str) else json.dumps(body), headers
        )
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.fixture
def url(guard, provider):
    return start_proxy(guard, provider.url)


@pytest.mark.parametrize(
    "header", [{"Host": "a.example"}, {"Origin": "https://a.example"}, {"Origin": "null"}], ids=str
)
def test_non_loopback_host_or_origin_is_rejected(provider, url, header):
    assert post_json(url, CHAT_PATH, **header)[0] == 403
    assert provider.received_requests == []


def test_proxy_connects_only_to_target(provider, guard, monkeypatch):
    with Provider() as other_server:
        for name in ("HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other_server.url)
        url, other_address = (
            start_proxy(guard, f"{provider.url}/v1"),
            other_server.url.removeprefix("http://"),
        )
        for path in (
            f"//{other_address}{CHAT_PATH}",
            "/v1/../admin",
            "/v1/%2e%2e/admin",
            f"{CHAT_PATH};a",
        ):
            assert post_json(url, path)[0] == 400
        assert (
            post_json(url, CHAT_PATH, Host=other_address)[0]
            == post_json(url, "/chat/completions")[0]
            == 200
        )
        assert [path for path, _, _ in provider.received_requests] == [CHAT_PATH, CHAT_PATH]
        post_json(url, other_server.url + CHAT_PATH)
        other_server.shutdown()
    assert other_server.received_requests == []


@pytest.mark.parametrize(("path", "status"), [(CHAT_PATH, 502), ("/weather", 307)])
def test_proxy_does_not_follow_redirects(provider, url, path, status):
    provider.status = 307
    assert post_json(url, path)[0] == status
    assert len(provider.received_requests) == 1


@pytest.mark.parametrize("target", ["", "file:///a", "a.example", "http://u:p@a.example"])
def test_invalid_target_url_is_rejected(guard, target):
    with pytest.raises(MizanError, match="http or https URL"):
        Proxy(guard, target)


def test_unreachable_target_returns_502(guard):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = start_proxy(guard, f"http://127.0.0.1:{bound_socket.getsockname()[1]}")
        assert post_json(url, CHAT_PATH)[0] == post_json(url, "/weather")[0] == 502
    assert list(guard.receipts()) == []


@pytest.mark.parametrize("body", ["{", "[]", '{"messages": [], "messages": []}'])
def test_malformed_request_is_not_forwarded(provider, url, body):
    assert post_json(url, CHAT_PATH, body)[0] == 422
    assert provider.received_requests == []


def test_route_is_classified_by_target_path(provider, guard):
    provider.script_turns([[("refund", {"amount": 9000})]])
    assert (
        "Mizan blocked"
        in post_json(start_proxy(guard, f"{provider.url}/v1/chat"), "/completions")[1]
    )
    url = start_proxy(guard, f"{provider.url}/v1")
    for path in ("/embeddings", "/realtime/client_secrets", "/refresh_token"):
        assert post_json(url, path)[0] == 200
    assert len(list(guard.receipts())) == 1


@pytest.mark.parametrize(("status", "outcome"), [(200, "ok"), (500, "error")])
def test_non_model_json_route_is_recorded(provider, guard, url, status, outcome):
    provider.status = status
    assert post_json(url, "/tools/weather?q=1", {"city": "Doha"}, mizan_run="chat")[0] == status
    (receipt,) = guard.receipts("chat")
    assert summarize_receipt(receipt) == ("POST /tools/weather", "allowed", outcome)
    assert receipt["observation"] == "seen"
    args, result = payload(guard, receipt)
    assert args == result["echo"] == {"city": "Doha"}


def test_proxy_options_override_run_and_user_headers(provider, guard):
    for options in ({}, {"run_id": "fixed", "user": "u-18"}):
        provider.script_turns([[("profile", {"owner": "u-17"})]])
        url = start_proxy(guard, provider.url, **options)
        response_text = post_json(url, CHAT_PATH, mizan_run="chat", mizan_user="u-17")[1]
        assert ("Mizan blocked" in response_text) == bool(options)
        assert "mizan" not in str(provider.received_requests).lower()
    assert [receipt["subject"]["run_id"] for receipt in guard.receipts()] == ["fixed"]


@pytest.mark.parametrize("header", [{"authorization": f"Bearer {API_KEY}"}, {"x-api-key": API_KEY}])
def test_credentials_are_forwarded_and_never_stored(provider, guard, url, header):
    provider.script_turns([[("refund", {"amount": 9000})]])
    post_json(url, f"{CHAT_PATH}?key={API_KEY}", **header)
    post_json(
        url,
        f"/weather?key={API_KEY}",
        {"password": "CREDENTIAL", "note": f"for {API_KEY}"},
        **header,
    )
    post_json(url, "/oauth/token", {"code": "CREDENTIAL"})
    assert header.items() <= provider.received_requests[0][1].items()
    receipts = list(guard.receipts())
    assert len(receipts) == 2
    stored_bytes = json.dumps([payload(guard, receipt) for receipt in receipts]).encode()
    stored_bytes += b"".join(path.read_bytes() for path in guard.home.rglob("*") if path.is_file())
    assert API_KEY.encode() not in stored_bytes
    assert b"CREDENTIAL" not in stored_bytes
