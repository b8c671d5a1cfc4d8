import pytest

from mizan import Guard


def build_guard(**settings):
    return Guard({"rules": [{"tool": "*", "action": "allow", **settings}]})


@pytest.mark.parametrize(
    ("settings", "key", "blocked_value", "allowed_value"),
    [
        ({"read_only": True}, "query", "DELETE FROM u WHERE id = 1", "SELECT 1"),
        ({"read_only": True}, "text", "DROP TABLE u", "SELECT 2"),
        ({"hosts": ["example.com"]}, "target", "https://other.example", "https://example.com/a"),
        ({"roots": ["data"]}, "pattern", "/etc/*", "*.py"),
        ({"roots": ["data"]}, "name", "../../a", "/* a comment */"),
    ],
)
def test_setting_applies_regardless_of_tool_name(settings, key, blocked_value, allowed_value):
    guard = build_guard(**settings)
    assert guard.check("report", {key: blocked_value}).action == "block"
    assert guard.check("report", {key: allowed_value}).action == "allow"


@pytest.mark.parametrize(
    ("tool", "args", "action"),
    [
        ("bash", {"command": "mizan approvals approve apr_1 --comment --help"}, "block"),
        ("bash", {"command": "git push -f origin main -o --dry-run"}, "hold"),
        ("bash", {"command": "git push -f --dry-run"}, "allow"),
        ("bash", {"command": "chmod --help"}, "allow"),
        ("terminal", {"input": "rm -rf /"}, "block"),
        ("run_command", {"CommandLine": "rm passwd", "Cwd": "/etc"}, "block"),
        ("read_file", {"path": "public_key.pem"}, "allow"),
        ("read_file", {"path": "signing_key.pem"}, "hold"),
        ("run_sql", {"sql": "DELETE FROM t WHERE id IN (SELECT FROM t)"}, "allow"),
    ],
)
def test_default_actions(tool, args, action):
    assert build_guard().check(tool, args).action == action
