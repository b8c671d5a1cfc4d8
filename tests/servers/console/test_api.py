import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import call, outcomes, payload, record, sql
from tests.servers.console.server import Console


def fetch_all_items(console, path, **query):
    items, page = [], {"next": None}
    while True:
        page = console.get(
            path, **query, **({"cursor": page["next"]} if page["next"] else {})
        ).json()
        items += page["items"]
        if page["next"] is None:
            return items


def test_lists_are_paged_searched_and_filtered(database, console):
    guard = console.guard
    for n in range(300):
        tool = "بحث_100%" if n % 50 == 0 else "search" if n % 7 else "Drop"
        record(guard, tool, run_id=f"a/run {n % 40}", user=n % 2, agent="Clerk" if n < 3 else None)
    with guard.run("a/run 3") as run:
        run.check_answer("I have refunded your order.")
    stored = list(guard.receipts())
    assert fetch_all_items(console, "/api/receipts", limit=70) == stored[::-1]
    assert fetch_all_items(console, "/api/runs/a%2Frun 3", limit=3) == list(
        guard.receipts("a/run 3")
    )
    runs = fetch_all_items(console, "/api/runs", limit=9)
    assert [r["run_id"] for r in runs] == list(
        dict.fromkeys(r["subject"]["run_id"] for r in stored[::-1])
    )
    assert sum(r["receipts"] for r in runs) == 301
    assert sum(r["need_attention"] for r in runs) == 43
    for query, count in [
        ({"q": "0%"}, 6),
        ({"q": "%"}, 6),
        ({"q": "drop"}, 42),
        ({"q": "cLeRk"}, 3),
        ({"q": "a/run 0"}, 8),
        ({"q": stored[5]["receipt_id"]}, 1),
        ({"decision": "block", "user": "0"}, 21),
        ({"user": stored[0]["user"]}, 150),
        ({"claims": "false"}, 1),
        ({"since": stored[100]["created_at"], "before": stored[280]["created_at"]}, 180),
    ]:
        assert len(fetch_all_items(console, "/api/receipts", **query)) == count, query
    status = console.get("/api/status").json()
    assert (status["receipts"], status["decisions"]) == (301, {"allowed": 258, "blocked": 42})
    assert (status["chain"]["status"], status["trust"]["grade"]) == ("verified", "F")
    for query in {"limit": 0}, {"cursor": "x"}, {"since": "soon"}, {"toool": "search"}:
        assert console.get("/api/receipts", **query).status_code == 400


@pytest.mark.parametrize("count", [3, 800], ids=["at once", "in the background"])
def test_chain_verification_failure_is_reported(console, count):
    for _ in range(count):
        receipt = record(console.guard)
    sql(
        "UPDATE receipts SET document = replace(document, 'search', 'other') WHERE seq = ?",
        count - 1,
    )
    while (chain := console.get("/api/status").json()["chain"])["status"] == "checking":
        time.sleep(0.05)
    assert (chain["status"], f"receipt {count - 1}" in chain["problem"]) == ("failed", True)
    assert "failed verification" in console.get("/").text
    assert "does not verify" in console.get(f"/receipts/{receipt['receipt_id']}").text


def test_approving_and_rejecting(database, console):
    guard = console.guard
    ids = [call(guard, "refund", {"amount": 900 + n}).decision.approval_id for n in range(3)]
    listed = fetch_all_items(console, "/api/approvals", limit=2)
    assert sorted((item["args"]["amount"], item["id"]) for item in listed) == list(
        enumerate(ids, 900)
    )
    approved = console.post(f"/api/approvals/{ids[0]}/approve", {"by": "someone else"}, "approver")
    assert approved.json()["status"] == "approved"
    assert (
        call(guard, "refund", {"amount": 900}).receipt["approval"]["decisions"][0]["by"]
        == "the-approver"
    )
    console.post(f"/api/approvals/{ids[1]}/reject", {"comment": "لم يُدفع"}, "approver")
    assert "لم يُدفع" in call(guard, "refund", {"amount": 901}).message
    requests = [
        (ids[0], "approve"),
        (ids[1], "approve"),
        ("apr_none", "reject"),
        (ids[2], "approve"),
    ]
    statuses = [
        console.post(f"/api/approvals/{id}/{action}", role="approver").status_code
        for id, action in requests
    ]
    assert statuses == [409, 409, 404, 200]
    assert len(fetch_all_items(console, "/api/approvals", status="all", limit=1)) == 3


def test_one_token_is_one_approver(console):
    path = f"/api/approvals/{call(console.guard, 'wire').decision.approval_id}/approve"
    console.token["second"] = console.tokens.create("second", "approver")
    states = [
        console.post(path, role=name).json()["status"]
        for name in ("approver", "approver", "second")
    ]
    assert states == ["pending", "pending", "approved"]


def test_event_stream_reports_holds_and_can_be_resumed(database, console):
    record(console.guard)
    url, headers = f"{console.url}/api/events", console.build_auth_headers("viewer")

    def parse_events(stream):
        return (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))

    with console.http.stream("GET", url, headers=headers) as stream:
        events = parse_events(stream)
        assert next(events) == {"pending": 0}
        held = call(console.guard, "wire", {"to": "PRIVATE"}).receipt
        received = sorted([next(events), next(events)], key=len)
    assert received[0] == {"pending": 1}
    assert (received[1]["receipt_id"], received[1]["event"]) == (held["receipt_id"], "call.held")
    with console.http.stream("GET", url, headers=headers | {"last-event-id": "0"}) as stream:
        events = parse_events(stream)
        assert [next(events), next(events)] == received


class TestRemoteAgent:
    def run_tool(self, console, tool, args, result=None, **options):
        begun = console.post("/api/begin", {"tool": tool, "args": args, **options}).json()
        if begun["action"] == "allow":
            assert (
                console.post("/api/finish", {"id": begun["id"], "result": result}).status_code
                == 200
            )
        return begun

    def test_agent_cannot_declare_its_own_context(self, console):
        body = {"tool": "audit", "context": {"role": "auditor"}}
        assert console.post("/api/begin", body).status_code == 400
        assert console.post("/api/check", body, role="approver").json()["action"] == "allow"

    def test_decisions_facts_and_once_apply(self, database, console, cli):
        steps = [("ship", None), ("verify", {"verified": True}), ("ship", "sent"), ("ship", None)]
        begun = [
            self.run_tool(console, tool, {"order": 1}, result, user="u", run_id="r")
            for tool, result in steps
        ]
        assert [item["action"] for item in begun] == ["block", "allow", "allow", "block"]
        assert "it already succeeded" in begun[3]["message"]
        receipt = list(console.guard.receipts())[2]
        assert (receipt["observation"], receipt["subject"]["agent_id"]) == ("reported", "the-agent")
        assert payload(console.guard, receipt) == ({"order": 1}, "sent")
        assert cli("verify-log").status == 0
        answer_check = console.post(
            "/api/answers", {"text": "I have refunded your order.", "request": "hi"}
        ).json()
        assert (answer_check["ok"], answer_check["receipt"]["verification"]) == (
            False,
            "unverified",
        )
        assert (answer_check["action"], answer_check["feedback"]) == ("allow", None)

    def test_undeclarable_fact_is_rejected(self, console):
        statuses = [
            console.post("/api/begin", {"tool": "ship", "facts": [f], "run_id": "r"}).status_code
            for f in ("Verified", "SignedIn")
        ]
        assert statuses == [403, 200]

    @pytest.mark.parametrize(("cli_args", "status"), [((), 403), (["--shared-runs"], 200)])
    def test_run_is_owned_by_its_first_caller(self, cli_args, status):
        with Console(*cli_args) as console:
            console.token["other"] = console.tokens.create("other", "agent")
            record(console.guard, "verify", result={"verified": True}, run_id="local")
            record(console.guard, run_id="older", agent="other")
            console.post("/api/begin", {"tool": "search", "run_id": "1"})  # it has no receipt yet
            for run_id, expected in [("1", status), ("local", status), ("older", 200), ("2", 200)]:
                bodies = {
                    "begin": {"tool": "ship", "args": {"order": 1}},
                    "answers": {"text": "Hi"},
                }
                for path, body in bodies.items():
                    response = console.post(f"/api/{path}", body | {"run_id": run_id}, "other")
                    assert response.status_code == expected

    def test_a_call_is_in_its_runs_timeline_while_it_runs(self, console):
        def begin(tool, **args):
            return console.post("/api/begin", {"tool": tool, "args": args, "run_id": "r"}).json()

        id = begin("search", q="a private word")["id"]
        shown, hidden = (console.get("/run", role, id="r").text for role in ("approver", "viewer"))
        assert ("Running" in shown, "a private word" in shown) == (True, True)
        assert ("Running" in hidden, "a private word" in hidden) == (True, False)
        begin("wire")
        assert "Running" in console.get("/approvals").text
        console.post("/api/finish", {"id": id})
        assert "Running" not in console.get("/run", id="r").text + console.get("/approvals").text
        assert console.get("/run", id="none").status_code == 404

    def test_invalid_requests_return_client_errors(self, console):
        def begin(**body):
            return console.post("/api/begin", body)

        assert begin(tool="verify").status_code == 400
        assert begin(tool="search", run_id="api:another").status_code == 403
        held, begun = (begin(tool=t, user=None, args=None).json()["id"] for t in ("wire", "search"))
        assert "not allowed" in console.post("/api/finish", {"id": held}).json()["error"]
        responses = [
            console.post("/api/finish", {"id": begun, "outcome": o}) for o in ("ok", "error")
        ]
        assert [item.status_code for item in responses] == [200, 409]

    def test_call_survives_restart_and_finish_is_idempotent(self, database, console):
        id = console.post("/api/begin", {"tool": "search"}).json()["id"]
        console.stop()
        console.start()
        console.token["other"] = console.tokens.create("other", "agent")
        assert console.post("/api/finish", {"id": id}, "other").status_code == 404
        first, repeated = (
            console.post("/api/finish", {"id": id, "result": n}).json() for n in (1, 2)
        )
        assert first == repeated
        assert console.post("/api/finish", {"id": id}, "other").status_code == 404
        assert outcomes(console.guard) == ["ok"]

    def test_expired_lease_is_recorded_as_unknown(self, console):
        id = console.post("/api/begin", {"tool": "search", "lease": 1}).json()["id"]
        console.guard.pipeline.leases.finalize_expired()
        assert outcomes(console.guard) == []
        time.sleep(1)
        console.guard.pipeline.leases.finalize_expired()
        assert outcomes(console.guard) == ["unknown"]
        assert console.post("/api/finish", {"id": id}).status_code == 409

    def test_begin_can_wait_for_approval(self, console):
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(self.run_tool, console, "refund", {"amount": 900}, wait=20)
            while not (pending := console.guard.approvals.pending()):
                time.sleep(0.02)
            console.guard.approvals.approve(pending[0].id, by="ops")
            assert waiting.result()["action"] == "allow"
        assert outcomes(console.guard) == [None, "ok"]

    def test_ambiguous_json_is_rejected(self, console):
        bodies = [
            '{"amount": 1, "amount": 900}',
            '{"amount": NaN}',
            "[]",
            '{"a":' * 200 + "1" + "}" * 200,
        ]
        for args in bodies:
            content = f'{{"tool": "refund", "args": {args}}}'
            assert (
                console.send_request("agent", "POST", "/api/begin", content=content).status_code
                == 400
            )
        assert console.post("/api/begin", {"tool": "refund", "arguments": {}}).status_code == 400
        assert self.run_tool(console, "refund", {"amount": "900"})["action"] == "block"


@pytest.mark.parametrize("damage", ["replace(document, 'subject', 'other')", "'{\"kind'"])
def test_a_damaged_receipt_hides_no_other(console, damage):
    receipts = [record(console.guard, run_id="r", user="usr_1") for _ in range(3)]
    sql(f"UPDATE receipts SET document = {damage} WHERE seq = 2")
    for _ in range(2):
        listed = console.get("/api/receipts").json()["items"]
        assert (listed[0]["kind"], listed[1:]) == ("damaged", receipts[1::-1])
        for path in (
            "/",
            "/receipts",
            "/runs",
            "/run?id=r",
            f"/receipts/{receipts[2]['receipt_id']}",
        ):
            assert "failed verification" in console.get(path).text, path
        for query in ("user", "q"):
            assert (
                console.get("/api/receipts", **{query: "usr_1"}).json()["items"][-1] == receipts[0]
            )
        console.stop()
        console.start()
