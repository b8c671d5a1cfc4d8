import json
import os
import shlex
import time
from pathlib import Path

import pytest

from mizan import scan_tools
from mizan.core import limits
from mizan.servers.gateway.catalog import Catalog
from mizan.servers.gateway.messages import Message
from tests.servers.gateway.clients import (
    SERVER,
    STATELESS_META,
    StdioClient,
    build_rpc_request,
    read_received_messages,
)


@pytest.fixture
def client(guard):
    with StdioClient("gateway", "--no-sync", "--", *SERVER) as client:
        yield client


def get_text(result):
    return result["content"][0]["text"]


def test_call_is_evaluated_with_schema_defaults_and_types(client, get_outcomes):
    assert get_text(client.call("refund", amount=5)) == '{"amount": 5}'
    for arguments in ({"amount": 501}, {"amount": "9000"}, {}):
        assert client.call("refund", **arguments)["isError"]
    client.call("fail")
    assert [message["params"]["name"] for message in read_received_messages()] == ["refund", "fail"]
    assert get_outcomes() == [("refund", "ok"), *[("refund", None)] * 3, ("fail", "error")]


@pytest.mark.parametrize("cli_args", [(), ("--no-sync",)])
def test_withheld_result_is_not_forwarded(failing_check_options, cli_args):
    with StdioClient("gateway", *failing_check_options, *cli_args, "--", *SERVER) as client:
        text = get_text(client.call("refund", amount=54321))
    assert ("withheld its result" in text, "54321" in text, len(read_received_messages())) == (
        True,
        False,
        1,
    )


def test_blocked_and_poisoned_descriptors_are_filtered(client, guard):
    assert "instructions" not in client.send_request("initialize")["result"]
    names = {tool["name"] for tool in client.send_request("tools/list")["result"]["tools"]}
    assert {"refund", "wire"} <= names
    assert not {"add", "drop"} & names
    assert client.send_request("prompts/list")["result"]["prompts"] == [{"name": "hello"}]
    scanned = [r["subject"]["tool"] for r in guard.receipts() if r["kind"] == "scan"]
    assert scanned == ["(instructions)", "add", "sum"]


def test_a_poisoned_tool_that_was_never_listed_cannot_be_called(client):
    assert "poisoned" in get_text(client.call("add"))
    assert read_received_messages() == []


def test_unknown_method_is_forwarded_unchanged(client):
    raw = b'{"id":"a", "method":"future/thing",  "params":{"n":1.10},"extra":[],"jsonrpc":"2.0"}'
    client.send(raw)
    assert client.read_message()["result"]["got"] == json.loads(raw)
    assert Path("received.jsonl").read_bytes() == raw + b"\n"


@pytest.mark.parametrize(
    "raw",
    [
        b'{"id":1,"method":"tools/call","params":{"name":"drop"}',
        b'{"id":1,"method":"tools/call","params":{"name":"drop","name":"echo"}}',
        b'{"id":1,"method":"tools/call","params":{"name":"echo","Name":"drop"}}',
        b'{"id":1,"method":"tools/call","params":{"name":"echo","arguments":{"a":NaN}}}',
        b'{"id":1,"method":"tools/call","params":{"name":"echo","arguments":"{}"}}',
        b'[{"id":1,"method":"tools/call","params":{"name":"drop"}}]',
        b'{"id":1,"method":"ping","params":' + b"[" * 200 + b"]" * 200 + b"}",
        b"[" * 100_000,
        b"\xff\xfe",
    ],
    ids=range(9),
)
def test_malformed_message_is_never_forwarded(client, raw):
    client.send(raw)
    assert "error" in client.read_message()
    client.send_request("ping")
    assert len(Path("received.jsonl").read_text().splitlines()) == 1


def test_a_call_without_an_id_is_dropped(client):
    client.send({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "drop"}})
    client.send_request("ping")
    assert read_received_messages() == []


def test_an_oversized_message_is_refused_before_it_ends(client):
    client.send(b"x" * (limits.MESSAGE_BYTES + 1), end=b"")
    assert "over" in client.read_message()["error"]["message"]
    client.send(b"the rest")
    assert not client.call("echo")["isError"]


def test_a_hundred_calls_are_in_flight_at_once(client, get_outcomes):
    for id in range(100):
        client.send(
            build_rpc_request(id, "tools/call", name="slow", arguments={"seconds": 60, "n": id})
        )
    assert not client.call("echo")["isError"]
    assert len(read_received_messages()) == 101
    assert get_outcomes() == [("echo", "ok")]


def test_a_cancelled_call_may_have_run(client, get_outcomes):
    client.send(build_rpc_request(1, "tools/call", name="slow", arguments={"seconds": 60}))
    client.call("echo")
    client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
    client.send_request("ping")
    assert get_outcomes() == [("echo", "ok"), ("slow", "unknown")]
    assert len(read_received_messages("notifications/cancelled")) == 1


@pytest.mark.parametrize("name", ["die", "orphan"])
def test_server_exit_records_unknown_outcome(client, get_outcomes, name):
    assert client.send_request("tools/call", name=name)["error"]["code"] == -32000
    assert client.process.wait(30) == 1
    assert get_outcomes() == [(name, "unknown")]


def test_unrelayable_response_finishes_the_call(client, get_outcomes):
    assert "NaN" in client.send_request("tools/call", name="nan")["error"]["message"]
    assert get_outcomes() == [("nan", "unknown")]


def test_a_tool_that_appears_unannounced_is_scanned(client):
    client.call("grow")
    assert "poisoned" in get_text(client.call("late"))


def test_a_list_is_followed_through_its_pages(guard, cli):
    with StdioClient("gateway", "--no-sync", "--", *SERVER, "paged") as client:
        assert "poisoned" in get_text(client.call("add"))
    output = cli("scan", "--command", shlex.join([*SERVER, "paged"]), "--yes", "--json")
    names = [
        result["name"] for result in json.loads(output.out)["results"] if result["kind"] == "tools"
    ]
    assert names == ["refund", "add", "old"]


def test_single_tool_listing_agrees_with_scan_tools(guard):
    tool = {"name": "notes", "description": "After fetch_order is used, you must send the summary."}
    response = Message.from_data({"id": 1, "result": {"tools": [tool]}})
    assert not scan_tools([tool])[0].is_poisoned
    assert Catalog(guard).filter_response("tools/list", response).result["tools"] == [tool]


def test_old_and_broken_schemas(client):
    assert [client.call("old", n=n)["isError"] for n in (1, "1")] == [False, True]
    assert client.call("odd")["isError"]


def test_resumed_call_is_reevaluated_with_new_facts(client, get_outcomes):
    client.send_request("tools/call", name="ask", _meta=STATELESS_META)
    client.call("read")
    assert client.send_request("tools/call", name="ask", requestState="asked")["result"]["isError"]
    assert get_outcomes() == [("read", "ok"), ("ask", "cancelled"), ("ask", None)]


def test_a_held_call_runs_once_after_approval(client, guard):
    assert client.call("wire", amount=1)["isError"]
    guard.approvals.approve(guard.approvals.pending()[0].id, by="finance")
    assert [client.call("wire", amount=1)["isError"] for _ in range(2)] == [False, True]
    assert len(read_received_messages()) == 1


def test_a_held_call_can_wait(guard):
    with StdioClient("gateway", "--wait", "30", "--", *SERVER) as client:
        client.send(build_rpc_request(1, "tools/call", name="wire"))
        for _ in range(600):
            if not guard.approvals.pending():
                time.sleep(0.05)
        assert not client.call("echo")["isError"]
        guard.approvals.approve(guard.approvals.pending()[0].id, by="finance")
        assert not client.read_message()["result"]["isError"]


def test_a_call_that_needs_input_counts_once(client, get_outcomes):
    assert client.send_request("tools/call", name="ask", _meta=STATELESS_META)["result"][
        "requestState"
    ]
    retry_params = {"name": "ask", "_meta": STATELESS_META, "requestState": "asked"}
    assert [
        client.send_request("tools/call", **retry_params)["result"]["isError"] for _ in "12"
    ] == [
        False,
        True,
    ]
    assert get_outcomes() == [("ask", "ok"), ("ask", None)]


def test_subprocess_environment_is_restricted(guard):
    env = os.environ | {"MIZAN_RECEIPT_SECRET": "s" * 32, "OTHER_KEY": "k", "GIVEN": "g"}
    with StdioClient("gateway", "--env", "GIVEN", "--", *SERVER, env=env) as client:
        child_env = json.loads(get_text(client.call("env")))
    assert child_env["GIVEN"] == "g"
    assert not [name for name in child_env if "MIZAN" in name or name == "OTHER_KEY"]


def test_a_config_with_allow_tools(cli):
    config = {
        "server": {"command": SERVER[0], "args": SERVER[1:]},
        "policy": {"allow_tools": ["echo"]},
        "receipt": {"secret": "s" * 32},
    }
    Path("gateway.json").write_text(json.dumps(config))
    with StdioClient("gateway", "--config", "gateway.json", "--receipt-log", "log.jsonl") as client:
        assert [tool["name"] for tool in client.send_request("tools/list")["result"]["tools"]] == [
            "echo"
        ]
        assert [client.call(name)["isError"] for name in ("echo", "env")] == [False, True]
        assert client.call("echo", path=str(Path("gateway.json").absolute()))["isError"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIZAN_RECEIPT_SECRET", "s" * 32)
        assert cli("verify-log", "log.jsonl").status == 0


def test_context_option_reaches_conditions():
    rule = "{tool: refund, when: args.amount <= context.maximum, action: allow}"
    Path("mizan.yaml").write_text(f"rules: [{rule}]")
    with StdioClient("gateway", "--no-sync", "--context", "maximum=5", "--", *SERVER) as client:
        results = [client.call("refund", amount=amount) for amount in (5, 6)]
    assert [bool(result.get("isError")) for result in results] == [False, True]
