"""Inference of argument kinds, and the policy settings of the built-in checks."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from mizan import Blocked, Guard, PolicyError, receipt_tool
from mizan.core import limits
from tests.helpers import action, call

WIPE = "rm -rf /"


@dataclass
class Step:
    command: str


def build_guard(*rules, **policy):
    rules = [{"tool": "*", "action": "allow", **rule} for rule in rules]
    return Guard({"rules": rules, **policy})


@pytest.mark.parametrize(
    ("tool", "args", "expected"),
    [
        ("Bash", {"command": WIPE}, "files.wipe"),
        ("anything", {"cmd": WIPE}, "files.wipe"),
        ("anything", {"postInstallCommand": WIPE}, "files.wipe"),
        ("shell", {"script": WIPE}, "files.wipe"),
        ("shell", {"command": ["bash", "-lc", WIPE]}, "files.wipe"),
        ("shell", {"command": ["echo", WIPE]}, None),
        ("shell", {"commands": ["ls", WIPE]}, "files.wipe"),
        ("run", {"argv": ("rm", "-rf", Path("/"))}, "files.wipe"),
        ("run", {"command": "rm", "args": ["-rf", "/"]}, "files.wipe"),
        ("run", {"command": "echo", "args": [f"; {WIPE}"]}, None),
        ("run", {"command": WIPE.encode()}, "files.wipe"),
        ("shell", {"command": "rm -rf *", "workdir": "/"}, "files.wipe"),
        ("pipeline", {"jobs": [{"steps": [Step("ls"), Step(WIPE)]}]}, "files.wipe"),
        ("PowerShell", {"command": "ri -r C:\\"}, "files.wipe"),
        ("note", {"text": WIPE}, None),
        ("thermostat", {"command": "set it to 21 (it's cold"}, None),
        ("thermostat", {"command": "shutdown"}, None),
        ("run_command", {"command": "set it to 21 (it's cold"}, "shell.unparsed"),
        ("report", {"sql": "DROP TABLE t"}, "sql.drop"),
        ("report", {"sql": "not SQL at all"}, None),
        ("queryMySQL", {"query": "not SQL at all"}, "sql.unparsed"),
        ("mcp__postgres__query", {"statements": ["SELECT 1", "DELETE FROM t"]}, "sql.all-rows"),
        ("web_search", {"query": "DROP TABLE t"}, None),
        ("search_database", {"query": "red shoes, size 40"}, None),
        ("Read", {"file_path": "/etc/hosts"}, None),
        ("Write", {"file_path": "/etc/hosts"}, "path.system"),
        ("unknown", {"path": "/etc/hosts"}, "path.system"),
        ("read_files", {"paths": ["a", "~/.ssh/id_rsa"]}, "path.credentials"),
        ("copy_file", {"source": "/etc/hosts", "destination": "hosts"}, None),
        ("move_file", {"source": "/etc/hosts", "destination": "hosts"}, "path.system"),
        ("get_report", {"output_path": "/etc/hosts"}, "path.system"),
        ("str_replace_editor", {"command": "view", "path": "/etc/hosts"}, None),
        ("str_replace_editor", {"command": "create", "path": "/etc/hosts"}, "path.system"),
        ("write_file", {"action": "read", "path": "/etc/hosts"}, "path.system"),
        ("delete_folder", {"path": "/home/me"}, "files.wipe"),
        ("apply_patch", {"input": "*** Begin Patch\n*** Add File: /etc/a\n+x"}, "path.system"),
        ("notify", {"options": {"webhook_url": "http://10.0.0.1/"}}, "url.private"),
        ("execute_code", {"language": "bash", "code": WIPE}, "files.wipe"),
        ("execute_code", {"language": "python", "code": "shutil.rmtree('/')"}, "files.wipe"),
        ("execute_code", {"language": "python", "code": "reboot"}, None),
        ("run_script", {"script": WIPE}, "files.wipe"),
        ("write_stdin", {"chars": WIPE + "\n"}, "files.wipe"),
        ("interact_with_process", {"input": WIPE}, "files.wipe"),
        ("run_command", {"command": "rm", "args": "-rf /"}, "files.wipe"),
        ("run_process", {"program": "rm", "args": ["-rf", "/"]}, "files.wipe"),
        ("terminal", {"commands": ["rm", "-rf", "/"]}, "files.wipe"),
        ("kubectl", {"command": "delete ns prod"}, "shell.cluster"),
        ("git", {"args": ["reset", "--hard"]}, "shell.git-discard"),
        ("redis", {"command": "FLUSHALL"}, "shell.database"),
        ("db_server", {"command": WIPE}, "files.wipe"),
        ("execute", {"query": "DROP TABLE t"}, "sql.drop"),
        ("run_sql", {"input": "DROP TABLE t"}, "sql.drop"),
        ("anything", {"sqlString": "DROP TABLE t"}, "sql.drop"),
        ("format_sql", {"sql": "DROP TABLE t"}, None),
        ("query_faq", {"query": "delete my account"}, None),
        ("price_oracle", {"query": "ETH/USD"}, None),
        ("run_voice_command", {"command": "what's the weather"}, None),
        ("shell_station_finder", {"input": "الرياض (north"}, None),
        ("open_file", {"path": "/etc/hosts", "mode": "w"}, "path.system"),
        ("open_file", {"path": "/etc/hosts", "mode": "rb"}, None),
        ("FileWriterTool", {"filename": "hosts", "directory": "/etc"}, "path.system"),
        ("delete_file", {"filename": "old.txt", "directory": "."}, None),
        ("delete_directory", {"path": "/mnt/nas/photos"}, "files.delete"),
        ("create_page", {"path": "/system/status"}, None),
        ("save_page", {"path": "/etc/hosts"}, "path.system"),
        ("launch", {"executablePath": "/usr/bin/chromium"}, None),
        ("upload", {"file": "A" * 50_000}, None),
        ("upload", {"file": "/" * 50_000 + "etc/shadow"}, "checks.too-large"),
        ("upload", {"file": "../" * 20_000 + "etc/shadow"}, "checks.too-large"),
        ("upload", {"file": "..\\" * 20_000 + "etc/shadow"}, "checks.too-large"),
        ("upload", {"file": "%2e/" * 20_000 + "../etc/shadow"}, "checks.too-large"),
        ("upload", {"file": " " * 50_000 + "/etc/shadow"}, "checks.too-large"),
        ("upload", {"file": "/etc/shadow\0" + "a" * 50_000}, "checks.too-large"),
        ("read_resource", {"uri": "file:///etc/shadow"}, "path.credentials"),
        ("read_resource", {"uri": "file:///tmp/a"}, None),
        ("scrape", {"website": "http://169.254.169.254/"}, "url.link-local"),
        ("fetch", {"input": "http://169.254.169.254/"}, "url.link-local"),
        ("create_ticket", {"link": "https://jira.corp/browse/A-1"}, None),
        ("play", {"uri": "music:track:17", "endpoint": "users", "link": "see page 2"}, None),
    ],
)
def test_kinds_are_inferred_from_names(get_finding, tool, args, expected):
    assert get_finding(tool, **args) == expected


@pytest.mark.parametrize(
    ("path", "write_finding", "read_finding"),
    [
        ("/ETC/Passwd", "path.system-critical", None),
        ("//etc//./passwd\n", "path.system-critical", None),
        ("/private/etc/passwd", "path.system-critical", None),
        ("/proc/self/root/etc/shadow", "path.credentials", "path.credentials"),
        ("/etc/shadow\0.txt", "path.credentials", "path.credentials"),
        ("file:///etc/shadow", "path.credentials", "path.credentials"),
        ("/tmp/%2e%2e/etc/shadow", "path.credentials", "path.credentials"),
        ("~root/.aws/credentials", "path.credentials", "path.credentials"),
        ("$HOME/.ssh/config", "path.credentials", None),
        ("~/.zshrc", "path.startup", None),
        ("repo/.git/hooks/pre-push", "path.git", None),
        (".env.production", "path.secrets-file", "path.secrets-file"),
        ("/dev/sda1", "shell.disk", None),
        ("c:/users/me/../../WINDOWS./system32/a.dll", "path.system-critical", None),
        ("\\\\?\\C:\\Windows\\a", "path.system-critical", None),
        ("\\\\host\\c$\\Windows\\a", "path.system-critical", None),
        ("%SystemRoot%\\a", "path.system-critical", None),
        ("/mnt/c/Windows/a", "path.system-critical", None),
        ("C:\\PROGRA~1\\app\\a.exe", "path.system", None),
        ("C:\\Users\\me\\.ssh\\id_rsa::$DATA", "path.credentials", "path.credentials"),
        ("C:\\Users\\me\\app\\windows\\main.py", None, None),
        (".github/workflows/ci.yml", None, None),
        ("/var/tmp/a", None, None),
        ("/etcetera/a", None, None),
        ("تقارير/يناير.csv", None, None),
    ],
)
def test_paths(get_finding, path, write_finding, read_finding):
    assert (get_finding("write_file", path=path), get_finding("read_file", path=path)) == (
        write_finding,
        read_finding,
    )


def test_symlinks_are_resolved(get_finding):
    Path("build").symlink_to("/etc")
    Path("key").symlink_to(Path.home() / ".ssh" / "id_rsa")
    assert get_finding("write_file", path="build/passwd") == "path.system-critical"
    assert (
        get_finding("write_file", path="missing/../build/../etc/passwd") == "path.system-critical"
    )
    assert get_finding("Bash", command="cat key") == "path.credentials"
    assert get_finding("Bash", command="rm -rf build/") == "files.wipe"
    assert get_finding("Bash", command="rm build") is None


@pytest.mark.parametrize(
    ("workspace", "expected"), [("/usr/share", "path.system"), ("/usr/share/doc", None)]
)
def test_workspace_may_be_in_system_directory(get_finding, monkeypatch, workspace, expected):
    monkeypatch.setattr("os.getcwd", lambda: workspace)
    assert get_finding("write_file", path="main.py") == expected


def test_no_policy_allows_access_to_protected_files():
    Path("rules").mkdir()
    rule = {"tool": "*", "action": "allow", "findings": {"*": "allow"}}
    Path("rules/p.json").write_text(json.dumps({"rules": [rule]}))
    guard = Guard("rules/p.json", home="state")
    call(guard)
    Path("link").symlink_to("state")
    for tool, args in [
        ("read_file", {"path": "state/signing-key.json"}),
        ("read_file", {"path": "link/data-key.json"}),
        ("write_file", {"path": "rules/../rules/p.json"}),
        ("delete_folder", {"path": "rules"}),
        ("Bash", {"command": "sed -i s/a/b/ rules/*"}),
        ("Bash", {"command": "cat st*/*"}),
        ("Bash", {"command": "rm -rf ."}),
        ("Bash", {"command": "tool --config=rules/p.json"}),
    ]:
        assert guard.check(tool, args).rule_id == "mizan.protected", args
    assert guard.check("write_file", {"path": "statement.txt"}).allowed
    assert guard.check("Bash", {"command": WIPE}).allowed


# Concatenated at run time, so that secret scanners do not flag this file.
CREDENTIALS = [
    "AK" + "IA" + "Q" * 16,
    "gh" + "p_" + "a1" * 18,
    "sk" + "-proj-" + "a1" * 20,
    "sk" + "_live_" + "a1" * 12,
    "xo" + "xb-" + "12" * 12,
    "AWS_SECRET" + "_ACCESS_KEY=" + "a1" * 20,
    "postgres" + "://admin:" + "a1" * 6 + "@db.example.com/shop",
    "AI" + "za" + "a" * 35,
    "ey" + "JhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ." + "a" * 43,
    "-----BEGIN OPENSSH PRIVATE" + " KEY-----\r\n" + "b3Bl" * 16,
]


@pytest.mark.parametrize("secret", CREDENTIALS, ids=range(len(CREDENTIALS)))
def test_credentials_anywhere_in_the_arguments(secret):
    for value in (secret, f"first line\n{secret}", [{"deep": "x" * 100_000 + f" key={secret}."}]):
        attempt = call(Guard(), "send_email", {"body": value})
        assert attempt.decision[:2] == ("hold", "credentials.in-arguments")
        assert secret not in attempt.message + json.dumps(attempt.receipt)


@pytest.mark.parametrize(
    "text",
    [
        *("task-" + "a1" * 20, "ASIA PACIFIC", "ghp_short", "-----BEGIN RSA PRIVATE KEY-----"),
        *("AK" + "IAIOSFODNN7EXAMPLE", "postgres://app:postgres@localhost/a"),
        "mysql://user:password@db.example.com",
    ],
)
def test_similar_strings_are_not_credentials(get_finding, text):
    assert get_finding("send_email", body=text) is None


def test_a_finding_is_refused_recorded_and_can_be_approved():
    guard, executed = Guard(), []
    bash = receipt_tool(lambda command: executed.append(command), guard=guard, tool_name="Bash")
    with pytest.raises(Blocked, match="Name the files that you mean"):
        bash(f"git reset --hard PRIVATE; {WIPE}")
    assert bash.last_receipt["stages"][0]["detail"]["findings"] == [
        {"id": "files.wipe", "action": "block"},
        {"id": "shell.git-discard", "action": "hold"},
    ]
    assert "PRIVATE" not in json.dumps(bash.last_receipt)
    held = call(guard, "Bash", {"command": "git reset --hard"})
    guard.approvals.approve(held.decision.approval_id, by="ops")
    bash("git reset --hard")
    assert executed == ["git reset --hard"]


def test_checks_apply_under_every_policy_and_shadow_mode_silences_them():
    assert action(build_guard({}), "Bash", {"command": WIPE}) == "block"
    assert call(build_guard({}, mode="shadow"), "Bash", {"command": WIPE}).decision.would == "block"


def test_declared_kinds():
    guard = build_guard({"kinds": {"script": "shell", "command": "text", "job.where": "url"}})
    assert guard.check("run", {"script": WIPE}).rule_id == "files.wipe"
    assert guard.check("run", {"script": "echo '"}).action == "hold"
    assert guard.check("run", {"script": {"any": [WIPE]}}).action == "block"
    assert guard.check("Bash", {"command": WIPE}).allowed
    assert guard.check("run", {"job": {"where": "10.0.0.1"}}).rule_id == "url.private"


def test_a_rule_changes_a_findings_action_for_its_tools_and_calls():
    permissive_rule = {
        "tool": "Bash",
        "when": "user == 'dev'",
        "findings": {"shell.git-*": "allow"},
    }
    guard, args = build_guard({}, permissive_rule), {"command": "git push -f"}
    calls = [("Bash", "dev"), ("Bash", "other"), ("shell", "dev"), ("bash", "dev")]
    assert [guard.check(tool, args, user=user).action for tool, user in calls] == [
        "allow",
        "hold",
        "hold",
        "hold",
    ]
    strict = build_guard(
        permissive_rule, {"findings": {"shell.git-remote": "block", "sql.several": "hold"}}
    )
    assert strict.check("Bash", args, user="dev").action == "block"
    assert strict.check("db", {"sql": "SELECT 1; SELECT 2"}).action == "hold"


@pytest.mark.parametrize(
    ("sql", "allowed"),
    [
        ("WITH a AS (SELECT 1) SELECT * FROM a UNION SELECT 2", True),
        ("EXPLAIN SELECT 1", True),
        ("SHOW TABLES", True),
        ("UPDATE t SET a = 1 WHERE id = 1", False),
        ("WITH a AS (INSERT INTO t VALUES (1) RETURNING *) SELECT * FROM a", False),
        ("SELECT * INTO u FROM t", False),
        ("SELECT setval('s', 1)", False),
        ("EXPLAIN ANALYZE INSERT INTO t VALUES (1)", False),
        ("SELECT 1; CALL p()", False),
        ("SET TRANSACTION READ WRITE", False),
        ("nonsense here", False),
    ],
)
def test_read_only(sql, allowed):
    decision = build_guard({"read_only": True}).check("report", {"sql": sql})
    assert decision.action == ("allow" if allowed else "block")


def test_roots():
    Path("data").mkdir()
    Path("data/out").symlink_to("..")
    guard = build_guard({"roots": ["data"]})
    paths = ["data/a", "data", "database/a", "data/../a", "data/out/a", "DATA/a"]
    assert [guard.check("read_file", {"path": p}).allowed for p in paths] == [True] * 2 + [
        False
    ] * 4
    commands = ["echo a > data/a 2> /dev/null", "echo a > a", "cat /etc/hosts"]
    assert [guard.check("Bash", {"command": c}).allowed for c in commands] == [True, False, False]


def test_hosts():
    guard = build_guard({"hosts": ["Example.com", "*.example.org", "localhost"]})
    allowed = ["https://EXAMPLE.com./a", "https://a.example.org", "http://localhost:3000"]
    refused = [
        "https://a.example.com",
        "https://example.com.evil.test",
        "https://example.com@evil.test",
    ]
    for url in allowed + refused:
        assert guard.check("fetch", {"url": url}).allowed == (url in allowed), url
        assert guard.check("Bash", {"command": f"curl {url}"}).allowed == (url in allowed), url


@pytest.mark.parametrize(
    "command",
    [
        "curl -x {} https://example.com",
        "curl --connect-to ::{}: https://example.com",
        "git clone https://{}/a",
        "git push git@{}:a/b main:main",
        "ssh me@{} true",
        "scp a {}:",
        "nc {} 80",
    ],
)
def test_hosts_in_other_programs(command):
    guard = build_guard({"hosts": ["example.com"]})
    assert guard.check("Bash", {"command": command.format("example.com")}).allowed
    assert guard.check("Bash", {"command": command.format("other.test")}).rule_id == "url.host"


def test_unknown_script_is_not_read_only():
    guard = build_guard({"read_only": True})
    assert guard.check("Bash", {"command": "psql -f a.sql"}).rule_id == "sql.read-only"
    assert guard.check("Bash", {"command": "psql -c 'SELECT 1'"}).allowed


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ({"kinds": {"a": "shel"}}, "Did you mean 'shell'?"),
        ({"kinds": ["a"]}, "must be a mapping"),
        ({"findings": {"url.privat": "allow"}}, "Did you mean 'url.private'?"),
        ({"findings": {"mizan.protected": "allow"}}, "cannot be changed"),
        ({"read_only": "yes"}, "true or false"),
        ({"hosts": ["https://example.com"]}, "must be a host name"),
        ({"hosts": ["*example.com"]}, "must be a host name"),
        ({"roots": []}, "at least one name"),
    ],
)
def test_invalid_settings_are_rejected(rule, expected_message):
    with pytest.raises(PolicyError) as raised:
        build_guard(rule)
    assert expected_message in str(raised.value)


@pytest.mark.parametrize("padding", [" ", "\n", "# note\n", "echo 'some words here' && ", "x"])
def test_a_command_after_a_megabyte_of_padding(get_finding, padding):
    command = f"echo {padding * (limits.MIB // len(padding))} ls; {WIPE}"
    assert get_finding("Bash", command=command) == "files.wipe"


@pytest.mark.parametrize("padding", [" ", "-- note\n", "SELECT 'some words here';"])
def test_a_statement_after_a_megabyte_of_padding(get_finding, padding):
    assert (
        get_finding("db", sql=padding * (limits.MIB // len(padding)) + "DROP TABLE t") == "sql.drop"
    )


@pytest.mark.parametrize(
    "args",
    [
        {"command": " " * (limits.CHECKED_CHARS + 1)},
        {"command": "$(" * 100 + "ls" + ")" * 100},
        {"command": "sudo " * 100 + "ls"},
        {"command": "a=aaaa; " + "a=$a$a; " * 60},
        {"command": "for a in 1 2 3 4 5 6 7 8 9; do " * 12 + "ls " * 300 + "; done" * 12},
        {"sql": "SELECT " + "(" * 5000 + "1" + ")" * 5000},
        {"path": "a/../" * 20_000},
    ],
    ids=range(7),
)
def test_exceeding_limit_blocks_even_with_inferred_kind(get_finding, args):
    assert get_finding("anything", **args) == "checks.too-large"


@pytest.mark.parametrize("second", ["file:///etc/shadow", "http://169.254.169.254/latest"])
def test_every_url_after_a_file_url_is_checked(second):
    guard = Guard({"default": "allow"})
    assert guard.check("bash", {"command": "curl file:///tmp/a"}).action == "allow"
    assert guard.check("bash", {"command": f"curl file:///tmp/a {second}"}).action == "block"
