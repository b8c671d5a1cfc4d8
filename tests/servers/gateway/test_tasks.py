"""Calls that become tasks: on request with sessions, or at the server's choice without them."""

import json

import pytest

from tests.helpers import payload
from tests.servers.gateway.clients import SERVER, STATELESS_META, StdioClient, build_rpc_request

GENERATIONS = pytest.mark.parametrize(
    ("start", "fetch", "params"),
    [({"task": {}}, "tasks/result", {}), ({}, "tasks/get", {"_meta": STATELESS_META})],
    ids=["session", "stateless"],
)


def start_task(client, args, **params):
    result = client.send_request("tools/call", name="job", arguments=args, **params)["result"]
    return result.get("task", result)["taskId"]


def get_text(response):
    return response["result"].get("result", response["result"])["content"][0]["text"]


@GENERATIONS
def test_a_task_has_one_receipt_with_its_result(guard, get_outcomes, start, fetch, params):
    with StdioClient("gateway", "--", *SERVER) as client:
        task = start_task(client, {"n": 7}, **start, **params)
        assert get_outcomes() == []
        texts = [get_text(client.send_request(fetch, taskId=task, **params)) for _ in range(2)]
    assert texts == ['{"n": 7}'] * 2
    assert get_outcomes() == [("job", "ok")]
    assert payload(guard, list(guard.receipts())[-1])[1]["content"][0]["text"] == '{"n": 7}'


def test_task_outcome_follows_status_and_defaults_to_unknown(get_outcomes):
    with StdioClient("gateway", "--no-sync", "--", *SERVER) as client:
        for status in ("failed", "cancelled", "working", "completed"):
            task = start_task(client, {"status": status}, task={})
            assert client.send_request("tasks/get", taskId=task)["result"]["status"] == status
    assert [outcome for _, outcome in get_outcomes()] == [
        "error",
        "cancelled",
        "unknown",
        "unknown",
    ]


@GENERATIONS
def test_every_fetch_of_a_withheld_result_is_replaced(failing_check_options, start, fetch, params):
    with StdioClient("gateway", *failing_check_options, "--", *SERVER) as client:
        task = start_task(client, {"n": 54321}, **start, **params)
        for id in range(3):  # Later requests arrive while the first result is being checked.
            client.send(build_rpc_request(id, fetch, taskId=task, **params))
        responses = [client.read_message() for _ in range(3)]
        assert "54321" not in json.dumps(responses)
        assert all("withheld its result" in get_text(message) for message in responses)
        assert (
            client.send_request("tasks/get", taskId=task, **params)["result"]["status"]
            == "completed"
        )


def test_result_in_notification_is_checked(failing_check_options):
    for cli_args, is_forwarded in [((), True), (failing_check_options, False)]:
        with StdioClient("gateway", *cli_args, "--no-sync", "--", *SERVER) as client:
            task = start_task(client, {"n": 54321}, _meta=STATELESS_META)
            messages = [
                client.send_request("announce", task=task, _meta=STATELESS_META),
                client.read_message(),
            ]
        (notification,) = (message["params"] for message in messages if "method" in message)
        assert ("54321" in json.dumps(notification)) is is_forwarded
        assert ("withheld its result" in get_text(notification)) is not is_forwarded


@GENERATIONS
def test_untracked_task_result_is_withheld_if_results_are_checked(
    failing_check_options, start, fetch, params
):
    for cli_args, expected in [((), "{}"), (failing_check_options, "cannot be checked")]:
        with StdioClient("gateway", *cli_args, "--no-sync", "--", *SERVER) as client:
            assert expected in get_text(client.send_request(fetch, taskId="earlier", **params))
