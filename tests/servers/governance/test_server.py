import json
import time
from pathlib import Path

import httpx
import pytest

from mizan import Guard
from tests.servers.gateway.clients import (
    STATELESS_META,
    StdioClient,
    build_rpc_request,
    start_http_server,
)

POLICY = {
    "rules": [
        {"tool": "scan", "action": "allow", "grants": {"ScanPassed": "true"}},
        {"tool": "deploy", "action": "allow", "requires": "Ready & BoardApproved"},
        {"tool": "release", "action": "allow", "requires": "ScanPassed"},
    ],
    "approvable": ["BoardApproved"],
    "declarable": ["Ready"],
}
PLAN = [{"step_id": action, "action": action} for action in ("scan", "deploy", "release")]


def write_policy(**overrides):
    Path("mizan.yaml").write_text(json.dumps(POLICY | overrides))
    return Guard("mizan.yaml")


class Agent(StdioClient):
    def __init__(self, **capabilities):
        super().__init__("mcp", "--no-sync")
        self.send_request("initialize", capabilities=capabilities)
        self.run_id = self.call("agent_start", facts=["Ready"])["structuredContent"]["run_id"]
        self.call_in_run("agent_check", plan=PLAN)

    def call_in_run(self, tool, **args):
        """Call `tool` in this run. Return its structured content, or the error text."""
        result = self.call(tool, run_id=self.run_id, **args)
        return result.get("structuredContent") or result["content"][0]["text"]

    def request_approval(self):
        return self.call_in_run("agent_request_approval", fact="BoardApproved")["approval_id"]

    def get_decision(self, step):
        return self.call_in_run("agent_guard", step_id=step)["decision"]


@pytest.fixture
def guard():
    return write_policy()


@pytest.fixture
def agent(guard):
    with Agent() as agent:
        yield agent


def test_blocked_approved_allowed_spent_and_refused(agent, cli):
    assert agent.call_in_run("agent_guard", step_id="deploy")["missing_facts"] == ["BoardApproved"]
    token = cli("token", "create", "board", "--role", "approver").out.strip()
    granted = agent.call("user_approve", approval_id=agent.request_approval(), credential=token)
    assert granted["structuredContent"]["status"] == "approved"
    allowed = agent.call_in_run("agent_guard", step_id="deploy")
    certificate_args = {"certificate_id": allowed["certificate_id"]}
    assert "another step" in agent.call_in_run(
        "agent_record_execution", step_id="scan", **certificate_args
    )
    assert agent.call_in_run("agent_record_execution", step_id="deploy", **certificate_args)[
        "recorded"
    ]
    assert "spent" in agent.call_in_run(
        "agent_record_execution", step_id="deploy", **certificate_args
    )
    assert "has had its certificate" in agent.call_in_run("agent_guard", step_id="deploy")
    assert agent.call_in_run("agent_audit")["receipts"][-1]["execution"]["observed_status"] == "ok"
    assert cli("verify-log").status == 0


def test_a_certificate_is_checked_offline_and_expires(cli):
    guard = write_policy(certificates="2s")
    verify = "verify", "certificate.json", "--public-key", guard.home / "public-keys.json"
    with Agent() as agent:
        allowed = agent.call_in_run("agent_guard", step_id="scan")
        Path("certificate.json").write_text(json.dumps(allowed["certificate"]))
        assert cli(*verify, "--allow-expired").status == 0
        time.sleep(2.1)
        certificate_args = {"step_id": "scan", "certificate_id": allowed["certificate_id"]}
        assert "expired" in agent.call_in_run("agent_record_execution", **certificate_args)
    assert cli(*verify).status == 1
    assert list(guard.receipts())[-1]["execution"]["observed_status"] == "unknown"
    Path("certificate.json").write_text(json.dumps(allowed["certificate"]).replace("scan", "wipe"))
    assert cli(*verify, "--allow-expired").status == 2


def test_an_agent_cannot_approve_itself(agent, cli):
    agent_token = cli("token", "create", "bot", "--role", "agent").out.strip()
    id = agent.request_approval()
    for credential in (None, agent_token, "made-up", ""):
        assert agent.call("user_approve", approval_id=id, credential=credential)["isError"]
    assert agent.get_decision("deploy") == "BLOCK"


def test_agent_reports_grant_no_facts(agent):
    for fact in ("BoardApproved", "ScanPassed", "Ready & ScanPassed"):
        assert agent.call("agent_start", facts=[fact])["isError"]
    agent.call_in_run("agent_observe", statement="ScanPassed")
    id = agent.call_in_run("agent_guard", step_id="scan")["certificate_id"]
    agent.call_in_run("agent_record_execution", step_id="scan", certificate_id=id, result="passed")
    assert agent.call_in_run("agent_guard", step_id="release")["missing_facts"] == ["ScanPassed"]


@pytest.mark.parametrize(
    ("user_response", "decision"),
    [
        ({"action": "accept", "content": {"approve": True}}, "ALLOW"),
        ({"action": "accept", "content": {"approve": False}}, "BLOCK"),
        ({"action": "cancel"}, "BLOCK"),
    ],
)
@pytest.mark.parametrize("has_session", [True, False])
def test_a_person_answers_through_the_client(guard, user_response, decision, has_session):
    with Agent(elicitation={}) as agent:
        call = {"name": "user_approve", "arguments": {"approval_id": agent.request_approval()}}
        if has_session:
            agent.send(
                {
                    "jsonrpc": "2.0",
                    "id": agent.send_request("tools/call", **call)["id"],
                    "result": user_response,
                }
            )
            agent.read_message()
        else:
            capabilities = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
            call["_meta"] = STATELESS_META | capabilities
            state = agent.send_request("tools/call", **call)["result"]["requestState"]
            agent.send_request(
                "tools/call", **call, requestState=state, inputResponses={"person": user_response}
            )
        assert agent.get_decision("deploy") == decision


def test_over_http_a_run_belongs_to_its_token(guard, cli):
    assert "needs a token" in cli("mcp", "--port", "0").err
    owner_token, other_token = (
        cli("token", "create", name, "--role", "agent").out.strip() for name in "ab"
    )

    def call(token, name, **arguments):
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
        headers |= {"mcp-name": name, "authorization": f"Bearer {token}"}
        body = build_rpc_request(
            1, "tools/call", name=name, arguments=arguments, _meta=STATELESS_META
        )
        return httpx.post(url, json=body, headers=headers)

    approver_token = cli("token", "create", "board", "--role", "approver").out.strip()
    with start_http_server("mcp") as url:
        assert call(approver_token, "agent_start").json()["result"]["isError"]
        assert call("made-up", "agent_start").status_code == 401
        run_id = call(owner_token, "agent_start").json()["result"]["structuredContent"]["run_id"]
        assert call(other_token, "agent_audit", run_id=run_id).json()["result"]["isError"]
        assert "receipts" in call(owner_token, "agent_audit", run_id=run_id).text


def test_a_person_is_never_shown_part_of_a_call(guard):
    with Agent(elicitation={}) as agent:
        agent.call_in_run(
            "agent_check", plan=[PLAN[1] | {"arguments": {"memo": "x" * 5000, "to": "prod"}}]
        )
        assert agent.call("user_approve", approval_id=agent.request_approval())["isError"]
