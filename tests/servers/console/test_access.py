import re
import time

import httpx

from mizan.core import limits
from tests.helpers import call, record
from tests.servers.console.server import Console

PAGES = ["/", "/approvals", "/runs", "/receipts", "/try"]


def list_operations(console):
    for path, methods in console.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            yield method, re.sub(r"{\w+}", "x", path), operation["x-roles"]


def test_no_token_is_401_and_the_wrong_role_403(console):
    operations = list(list_operations(console))
    assert len(operations) > 12
    for method, path, roles in [
        *operations,
        *(("get", page, ["viewer", "approver"]) for page in PAGES),
    ]:
        assert console.send_request(None, method, path).status_code == 401, path
        assert (
            console.send_request(None, method, path, {"authorization": "Bearer mzn_x"}).status_code
            == 401
        )
        for role in console.token.keys() - set(roles):
            assert console.send_request(role, method, path).status_code == 403, (role, path)
    for path in ("/openapi.json", "/api/nothing", "/nothing"):
        assert console.get(path, None).status_code == 401
    privileged_roles = [
        roles for _, path, roles in operations if path.endswith(("approve", "reject", "payload"))
    ]
    assert privileged_roles == [["approver"]] * 3


def test_token_is_stored_hashed_and_can_expire_or_be_revoked(console, cli):
    token = cli("token", "create", "noura", "--role", "viewer").out.removesuffix("\n")
    expiring_token = cli(
        "token", "create", "brief", "--role", "viewer", "--expires", "0.01s"
    ).out.strip()
    assert token not in (console.guard.home / "tokens.json").read_text()
    console.token |= {"noura": token, "brief": expiring_token}
    time.sleep(0.02)
    assert [console.get("/api/status", name).status_code for name in ("noura", "brief")] == [
        200,
        401,
    ]
    console.send_request(None, "POST", "/sign-in", data={"token": token})
    assert console.get("/", None).status_code == 200
    with console.http.stream("GET", f"{console.url}/api/events") as stream:
        cli("token", "revoke", "noura")
        assert b"approvals" in stream.read()  # returns because revocation closes the stream
    assert [console.get("/", name).status_code for name in ("noura", None)] == [401, 401]


def test_token_exceeding_the_file_size_limit_is_not_created(cli):
    assert cli("token", "create", "first", "--role", "agent").status == 0
    assert "no room" in cli("token", "create", "x" * limits.KEY_FILE_BYTES, "--role", "agent").err
    assert "first" in cli("token", "list").out


def test_sign_in_link_is_single_use(console):
    link = console.read_sign_in_link()
    response = console.http.get(link)
    assert (response.status_code, response.headers["location"]) == (303, "/")
    assert re.search("HttpOnly.*SameSite=lax", response.headers["set-cookie"])
    assert "approver" in console.get("/", None).text
    assert httpx.get(link).status_code == 401
    console.stop()
    console.start()
    console.process.terminate()
    assert "sign-in" not in console.process.stdout.read()  # an approver now has a token


def test_session_requires_csrf_token_and_same_origin(console):
    path = f"/approvals/{call(console.guard, 'refund', {'amount': 900}).decision.approval_id}"
    for role, redirect_path, status in ("agent", "/", 403), ("approver", "//evil.example", 303):
        response = console.send_request(
            None, "POST", "/sign-in", data={"token": console.token[role], "going": redirect_path}
        )
        assert (response.status_code, response.headers.get("location", "/")) == (status, "/")
    csrf = re.search(r'name="csrf" value="(.*?)"', console.get(path, None).text)[1]
    form = {"verdict": "approve", "csrf": csrf}
    refused = [
        console.send_request(None, "POST", path, data=form | {"csrf": "guess"}),
        console.send_request(None, "POST", f"/api{path}/approve"),
        console.send_request(None, "POST", path, {"origin": "http://127.0.0.1:1"}, data=form),
        console.send_request(None, "POST", path, {"origin": "null"}, data=form),
        console.send_request(None, "POST", path, {"sec-fetch-site": "same-site"}, data=form),
    ]
    assert [response.status_code for response in refused] == [403] * 5
    assert len(console.guard.approvals.pending()) == 1
    assert (
        console.send_request(None, "POST", path, {"origin": console.url}, data=form).status_code
        == 303
    )
    assert console.guard.approvals.recent()[0].votes[0].by == "the-approver"
    console.send_request(None, "POST", "/sign-out", data=form)
    assert console.get("/", None).status_code == 401


def test_unknown_host_header_is_rejected():
    with Console("--url", "https://mizan.example.com") as console:
        hosts = [
            "localhost:1",
            "mizan.example.com",
            "evil.example",
            "localhost.evil.example",
            "10.0.0.1",
            "[",
        ]
        statuses = [
            console.send_request("viewer", "GET", "/api/status", {"host": host}).status_code
            for host in hosts
        ]
        assert statuses == [200, 200, 403, 403, 403, 403]
        proxied = {"host": "mizan.example.com", "origin": "https://mizan.example.com"}
        response = console.send_request(
            None, "POST", "/sign-in", proxied, data={"token": console.token["viewer"]}
        )
        assert "Secure" in response.headers["set-cookie"]


def test_every_response_has_a_strict_content_security_policy(console):
    for response in (
        console.get("/"),
        console.get("/", None),
        console.get("/api/x"),
        console.get("/console.js"),
    ):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_a_viewer_sees_no_payload_anywhere(console):
    guard = console.guard
    with guard.run("chat", user="PRIVATE") as run:
        record(guard, args={"q": "PRIVATE"}, result="PRIVATE")
        held = call(guard, "wire", {"to": "PRIVATE"}).decision.approval_id
        guard.approvals.approve(held, by="ops", comment="PRIVATE")
        record(guard, "verify", result={"verified": True})
        record(guard, "ship", {"order": "A-1"})
        run.check_answer("I have refunded order PRIVATE-1234.")
    paths = [
        *PAGES,
        "/run?id=chat",
        "/approvals?status=all",
        f"/approvals/{held}",
        "/api/runs/chat",
    ]
    paths += ["/api/receipts", "/api/approvals", f"/api/approvals/{held}"]
    paths += [f"/receipts/{receipt['receipt_id']}" for receipt in run.receipts]
    responses_by_role = {
        role: [console.get(path, role) for path in paths] for role in ("viewer", "approver")
    }
    assert {
        response.status_code for responses in responses_by_role.values() for response in responses
    } == {200}
    assert not any("PRIVATE" in response.text for response in responses_by_role["viewer"])
    assert sum("PRIVATE" in response.text for response in responses_by_role["approver"]) >= 7
    assert console.get("/api/receipts", "viewer", user="PRIVATE").status_code == 403
    guess = {"tool": "ship", "args": {"order": "A-1"}, "facts": ["Verified"]}
    actions = [
        console.post("/api/check", guess, role).json()["action"] for role in responses_by_role
    ]
    assert actions == ["allow", "block"]


def test_size_and_rate_are_limited(console):
    path = "/api/approvals/x/approve"
    assert console.send_request("approver", "POST", path, content=b" " * 70_000).status_code == 413
    assert (
        console.send_request("approver", "POST", path, content=iter([b" " * 7000] * 10)).status_code
        == 413
    )
    assert console.send_request(None, "POST", "/sign-in", content=b"x" * 70_000).status_code == 413
    assert any(console.get("/api/status", None).status_code == 429 for _ in range(2000))
    # Anonymous requests do not use up an authenticated user's rate limit.
    assert console.get("/api/status").status_code == 200
    assert any(console.get("/api/nothing", "viewer").status_code == 429 for _ in range(5000))
