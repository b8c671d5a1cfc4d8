"""Runs or checks every fenced block of the manual.

A page that needs setup, such as a file that the reader is assumed to have, has a fixture named
`<page>_page`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from integrations_tests.clients.provider import Provider
from integrations_tests.test_hermes import build_proxy_environment
from mizan import Guard, receipt_tool
from tests.helpers import call, output_of
from tests.manual import (
    PAGES,
    ROOT,
    PageRunner,
    assert_output_contains,
    find_free_port,
    parse_page_blocks,
    prepend_to_path,
    start_command,
)
from tests.postgres import find_bin_directory
from tests.servers.gateway.clients import SERVER, StdioClient, start_http_server
from tests.tooling.transcripts.transcripts import Claude, Hermes

pytestmark = pytest.mark.docs

# Their programs run beside their frameworks, in integrations_tests/*_agents/test_docs.py.
FRAMEWORK_PAGES = {"openai.md", "langgraph.md", "crewai.md"}
PAGE_MARKS = {
    "clients.md": pytest.mark.node,
    "hermes-openclaw.md": pytest.mark.hosts,
    "postgres.md": pytest.mark.postgres,
}


@pytest.fixture
def reader(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    prepend_to_path(monkeypatch, Path(sys.executable).parent)
    return PageRunner()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=PAGE_MARKS.get(name, ()))
        for name in PAGES
        if name not in FRAMEWORK_PAGES and parse_page_blocks(name)
    ],
)
def test_page_blocks_run(name, reader, request):
    if (fixture := f"{name.removesuffix('.md').replace('-', '_')}_page") in globals():
        request.getfixturevalue(fixture)
    reader.run_blocks(parse_page_blocks(name))


@pytest.mark.parametrize(
    "page",
    [
        "```json\n{}\n```",
        "```\nmizan log\n```",
        "~~~toml\na = 1\n~~~",
        "1. In a list:\n   ```ini\n   a = 1\n   ```",
        "```text\nWhat nothing printed\n```",
        "```python\nassert False\n```",
        "```sh\nmizan log --no-such-flag\n```",
        "```sh\nmizan serve --no-such-flag\n```",
        "```sh\ntouch anything\n```",
        "```sh\nmizan init https://example.invalid\n```",
        "```sh\nmake nothing\n```",
        "```console\n$ mizan init\nWhat it does not print\n```",
    ],
)
def test_wrong_or_unchecked_block_fails(page, reader, monkeypatch):
    Path("new.md").write_text(page)
    monkeypatch.setitem(PAGES, "new.md", Path("new.md"))
    with pytest.raises(AssertionError):
        reader.run_blocks(parse_page_blocks("new.md"))


@pytest.fixture
def guard(cli):
    cli("init")
    return Guard()


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        yield provider
        provider.shutdown()


@pytest.fixture
def mcp_server(reader):
    """Provide an MCP server both as `python server.py` and at a URL."""
    Path("server.py").write_text(Path(SERVER[1]).read_text().replace("sys.argv[1]", "'heard'"))
    Path("remote.yaml").write_text("default: allow")
    with start_http_server(
        "gateway", "--policy", "remote.yaml", "--home", "remote", "--", *SERVER
    ) as url:
        reader.substitutions["https://tools.example.com/mcp"] = url
        yield {"command": SERVER[0], "args": SERVER[1:]}


@pytest.fixture
def approvals_page(guard):
    call(guard, "refund", {"amount": 900})


@pytest.fixture
def architecture_page(reader):
    def check_diagram(text):
        assert all(hasattr(Guard, method) for method in re.findall(r"Guard\.(\w+)", text))

    reader.checks["framework ─▶"] = check_diagram


@pytest.fixture
def clients_page(reader, guard, provider, needs):
    needs(shutil.which("node"), "Node.js")
    request = {"model": "m", "messages": [{"role": "user", "content": "Hello."}], "tools": []}
    provider.script_turns([[("refund", {"amount": 9000})]] * 3)
    reader.program = f"globals().update({request})\n"
    reader.substitutions["https://api.openai.com/v1"] = f"{provider.url}/v1"
    Path("agent.py").write_text(f"import openai; openai.chat.completions.create(**{request})")
    Path("agent.js").write_text(
        "fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, "
        f"{{method: 'POST', body: JSON.stringify({json.dumps(request)})}})"
    )
    yield
    assert [receipt["decision"]["action"] for receipt in guard.receipts()] == ["escalated"] * 3


@pytest.fixture
def commands_page(guard):
    call(guard, "refund", {"amount": -1})


@pytest.fixture
def console_page(guard, needs):
    needs(shutil.which("curl") and shutil.which("openssl"), "curl or OpenSSL")
    certificate = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -out cert.pem -keyout key.pem"
    )
    subprocess.run(["openssl", *certificate.split()], check=True, capture_output=True)
    yield
    assert [receipt["execution"]["observed_status"] for receipt in guard.receipts()] == ["ok"]


@pytest.fixture
def constraints_page(reader, cli):
    def check_recorded_calls(text):
        Path("calls.jsonl").write_text(text)
        result = cli("eval", "calls.jsonl", "--policy", "snippet.yaml")
        assert result.status == 0
        assert_output_contains(result.out, "m-1 … gulf … 100")

    reader.checks['{"model"'] = check_recorded_calls


@pytest.fixture
def extensions_page(reader, monkeypatch):
    monkeypatch.setenv("SLACK_URL", f"json://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("WEBHOOK_SECRET", "whsec_" + "A" * 44)

    def check_entry_point(text):
        ((group, entries),) = tomllib.loads(text)["project"]["entry-points"].items()
        ((name, target),) = entries.items()
        module, factory = target.split(":")
        Path(f"{module}.py").write_text(f"class {factory}:\n def before(self, call): 1 / 0")
        (dist_info := Path("mine-1.dist-info")).mkdir()
        (dist_info / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (dist_info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
        policy = {"default": "allow", "extensions": [name]}
        assert output_of(f"import mizan; print(mizan.Guard({policy}).check('a').action)") == "block"

    reader.checks[r"\[project"] = check_entry_point


@pytest.fixture
def gateway_page(reader, guard, mcp_server):
    Path("gateway.json").write_text(json.dumps({"server": mcp_server}))

    def check_client_config(text):
        (entry,) = json.loads(text)["mcpServers"].values()
        line = shlex.join([entry["command"], *entry["args"]]).replace("/srv/", "")
        with start_command(line.replace("mcp-server-filesystem", "python server.py")):
            pass

    reader.checks['{"mcpServers"'] = check_client_config


@pytest.fixture
def governance_page(cli):
    Path("mizan.yaml").write_text("default: allow")
    with StdioClient("mcp") as agent:
        agent.send_request("initialize", capabilities={})
        run_id = agent.call("agent_start")["structuredContent"]["run_id"]
        agent.call("agent_check", run_id=run_id, plan=[{"step_id": "1", "action": "deploy"}])
        answer = agent.call("agent_guard", run_id=run_id, step_id="1")["structuredContent"]
    Path("certificate.json").write_text(json.dumps(answer["certificate"]))
    cli("keys", "export", "--out", "public-keys.json")


@pytest.fixture
def hermes_openclaw_page(guard, provider, needs, monkeypatch, tmp_path):
    for variable, host in (("HERMES_PYTHON", "Hermes Agent"), ("OPENCLAW_BIN", "OpenClaw")):
        prepend_to_path(monkeypatch, Path(needs(os.environ.get(variable), host)).parent)
    (settings := tmp_path / "user/.openclaw/openclaw.json").parent.mkdir(parents=True)
    # OpenClaw would otherwise connect to its default port, where a real gateway may be running.
    config = {"gateway": {"port": provider.server_port}, "update": {"checkOnStart": False}}
    settings.write_text(json.dumps(config | {"logging": {"file": str(tmp_path / "openclaw.log")}}))
    offline = build_proxy_environment(provider.server_port) | {"OPENCLAW_NO_AUTO_UPDATE": "1"}
    for name, value in (offline | {"TMPDIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    yield
    plugin = json.loads(settings.read_text())["plugins"]["entries"]["mizan"]
    assert plugin == {"enabled": True, "hooks": {"allowConversationAccess": True}}
    hermes = yaml.safe_load((tmp_path / "user/.hermes/config.yaml").read_text())
    assert hermes["plugins"]["enabled"] == ["mizan"]


@pytest.fixture
def import_page():
    Claude("backup").ran("call-1")
    Hermes("user/.hermes").ran("call-2")


@pytest.fixture
def keys_page(reader, guard):
    for _ in range(2):
        call(guard)
    first_key_id = next(guard.receipts())["signature"]["key_id"]
    reader.substitutions |= {"KEY_ID": first_key_id, "5120": "1"}


@pytest.fixture
def policy_page(reader, cli):
    def check_policy_error(text):
        policy = parse_page_blocks("policy.md")[0].text
        Path("mizan.yaml").write_text(policy.replace("refund\n    action", "refund\n    acton"))
        assert_output_contains(cli("policy", "check").err, text)

    reader.checks["mizan.yaml:"] = check_policy_error


@pytest.fixture
def policy_tools_page(reader, cli):
    def check_cases(text):
        Path("mizan.test.yaml").write_text(text)
        assert cli("policy", "test").status == 0

    reader.checks["cases:"] = check_cases
    shutil.copytree(ROOT / "examples", "examples")
    Path("DATA_DIRECTORY").mkdir()
    Path("DATA_DIRECTORY/traces.jsonl").write_text('{"messages": []}')


@pytest.fixture
def postgres_page(reader, guard, postgres, monkeypatch):
    call(guard)
    prepend_to_path(monkeypatch, find_bin_directory())
    for name, value in {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PGUSER", "postgres")
    reader.substitutions["sudo -u postgres "] = ""


@pytest.fixture
def receipts_page(reader, guard, cli):
    def check_checkpoint(text):
        log_id = call(guard).receipt["position"]["log_id"]
        pattern = text.replace("LOG_ID", log_id).replace("SIZE", "1")
        assert re.fullmatch(
            re.sub("ROOT|SIGNATURE", "[A-Za-z0-9+/]+=*", pattern), cli("checkpoint").out
        )

    reader.checks["mizan/LOG_ID"] = check_checkpoint


@pytest.fixture
def scanner_page(reader, mcp_server):
    reader.substitutions["mizan scan"] = (
        "mizan scan --yes --mode audit"  # as the reader would answer
    )
    Path("tools.json").write_text('{"name": "weather", "description": "Gives the forecast."}')
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"mine": mcp_server}}))


@pytest.fixture
def trust_page(reader, guard):
    with guard.run() as run:
        for _ in range(20):
            receipt_tool(lambda amount: "done", guard=guard, tool_name="refund")(120)
        run.check_answer("I refunded $120.")
    reader.checks["- name:"] = lambda text: reader.run_shell(yaml.safe_load(text)[0]["run"])


@pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_full_pipeline_example():
    script = ROOT / "examples/full_pipeline.py"
    lines = output_of(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    ).splitlines()
    assert lines[:2] == ["scan:    book_flight offered", "scan:    weather withheld"]
    assert lines[2] == "request: احجز لها [الراكبة ٧] رحلة إلى الرياض غدًا [2026-05-05]."
    assert [line for line in lines if line.startswith("receipt")] == [
        "receipt: ok, preflight allowed restore:ok balance:ok",
        "receipt: ok, call allowed classify:ok constrain:ok verify:ok",
        "receipt: ok, answer allowed verify:ok",
        "receipt: ok, preflight allowed restore:ok balance:ok",
        "receipt: ok, call blocked classify:ok constrain:failed",
        "receipt: ok, answer allowed verify:failed",
    ]
