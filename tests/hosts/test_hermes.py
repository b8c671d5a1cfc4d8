"""Tests of the installed Hermes plugin, whose hooks are called in the order that Hermes uses."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mizan import Guard
from mizan.middleware.hook_host import HookHost
from tests.helpers import outcomes

POLICY = """
default: allow
rules:
  - {tool: pay, action: hold}
  - {tool: drop, action: block, reason: Never.}
"""


class FakeHermes(dict):
    register_hook = register_middleware = dict.__setitem__

    def __init__(self, plugin_directory):
        runpy.run_path(str(plugin_directory / "__init__.py"))["register"](self)

    def fire_hook(self, hook, tool=None, args=None, **fields):
        event = {"tool_name": tool, "args": args or {}, "session_id": "s", "tool_call_id": "c"}
        return self[hook](**event | fields)

    def run_tool(self, tool, result="done"):
        return self.fire_hook("tool_execution", tool, next_call=lambda: result)


@pytest.fixture
def plugin_directory(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "hermes"))
    Path("mizan.yaml").write_text(POLICY)
    assert "hermes plugins enable mizan" in cli("hook", "install", "hermes").out
    return tmp_path / "hermes/plugins/mizan"


@pytest.fixture
def hermes(plugin_directory):
    return FakeHermes(plugin_directory)


def list_outcomes():
    return outcomes(Guard("mizan.yaml"))


def test_a_parallel_call_is_recorded_once(hermes):
    assert hermes.fire_hook("pre_tool_call", "look") is None
    assert (
        hermes.fire_hook("tool_execution", "look", next_call=lambda: hermes.run_tool("look"))
        == "done"
    )
    hermes.fire_hook("post_tool_call", "look", status="ok")
    hermes.fire_hook("on_session_end")
    assert list_outcomes() == ["ok"]


def test_block_applies_after_another_plugin_is_approved(hermes):
    assert "Never." in hermes.fire_hook("pre_tool_call", "drop")["message"]
    assert "Never." in json.loads(hermes.run_tool("drop"))["error"]
    assert list_outcomes() == [None]


def test_a_call_that_skipped_the_first_hook_is_still_decided(hermes):
    assert "Never." in hermes.run_tool("drop")


def test_a_call_that_hermes_refuses_is_recorded_as_not_run(hermes):
    hermes.fire_hook("pre_tool_call", "send")
    hermes.fire_hook("post_tool_call", "send", status="blocked")
    assert list_outcomes() == [None]


@pytest.mark.parametrize(
    ("hook", "fields"), [("post_tool_call", {"status": "timeout"}), ("on_session_end", {})]
)
def test_a_call_that_never_returns_is_unknown(hermes, hook, fields):
    hermes.fire_hook("pre_tool_call", "look")
    hermes.fire_hook(hook, "look", **fields)
    assert list_outcomes() == ["unknown"]


@pytest.mark.parametrize(
    ("is_interactive", "is_bypassed", "action"),
    [(True, False, "approve"), (True, True, "block"), (False, False, "block")],
)
def test_hold_prompts_only_in_interactive_session(
    hermes, monkeypatch, is_interactive, is_bypassed, action
):
    approval_module = SimpleNamespace(
        _is_interactive_cli=lambda: is_interactive,
        _is_gateway_approval_context=lambda: False,
        is_approval_bypass_active=lambda: is_bypassed,
    )
    monkeypatch.setitem(sys.modules, "tools.approval", approval_module)
    assert hermes.fire_hook("pre_tool_call", "pay")["action"] == action


def test_recording_error_preserves_tool_result(hermes, monkeypatch):
    hermes.fire_hook("pre_tool_call", "look")
    monkeypatch.setattr(HookHost, "finish_call", lambda *_: 1 / 0)
    assert hermes.run_tool("look") == "done"


def test_missing_policy_blocks(hermes):
    assert hermes.fire_hook("pre_tool_call", "look") is None
    Path("mizan.yaml").unlink()
    assert hermes.fire_hook("pre_tool_call", "look")["action"] == "block"


def test_change_to_an_included_file_is_noticed(hermes):
    Path("base.yaml").write_text("default: allow")
    Path("mizan.yaml").write_text("{include: base.yaml, default: allow}")
    for _ in range(2):
        assert hermes.fire_hook("pre_tool_call", "look") is None
    Path("base.yaml").write_text("default: block  # changed")
    assert hermes.fire_hook("pre_tool_call", "look")["action"] == "block"
    Path("base.yaml").unlink()
    Path("mizan.yaml").write_text("default: allow")
    assert hermes.fire_hook("pre_tool_call", "look") is None


def test_a_plugin_that_cannot_import_mizan_blocks(plugin_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "mizan.adapters.hermes.plugin", None)
    assert (
        sys.executable in FakeHermes(plugin_directory).fire_hook("pre_tool_call", "look")["message"]
    )


@pytest.mark.parametrize("name", ["config.yaml", "plugins/mizan/mizan.json"])
@pytest.mark.parametrize(
    ("tool", "key", "value"),
    [
        ("terminal", "command", "echo > {}"),
        ("write_file", "path", "{}"),
        ("patch", "patch", "*** Begin Patch\n*** Delete File: {}\n*** End Patch"),
    ],
)
def test_the_settings_are_protected(hermes, tmp_path, name, tool, key, value):
    args = {key: value.format(tmp_path / "hermes" / name)}
    assert hermes.fire_hook("pre_tool_call", tool, args)["action"] == "block"


def test_relative_paths_resolve_against_terminal_directory(hermes, tmp_path, monkeypatch):
    write = "write_file", {"path": "config.yaml"}
    assert hermes.fire_hook("pre_tool_call", *write) is None
    monkeypatch.setenv("TERMINAL_CWD", str(tmp_path / "hermes"))
    assert hermes.fire_hook("pre_tool_call", *write)["action"] == "block"


@pytest.mark.parametrize(
    ("args", "is_blocked"),
    [
        ({}, False),
        ({"file_glob": "*"}, True),
        ({"file_glob": "*", "path": ".."}, True),
        ({"file_glob": "*", "path": "src"}, False),
        ({"file_glob": "*", "pattern": "TODO"}, False),
        ({"file_glob": "*", "target": "files"}, False),
        ({"pattern": "--hidden", "path": "key"}, True),
    ],
)
def test_a_search_cannot_print_the_keys(hermes, args, is_blocked):
    reply = hermes.fire_hook("pre_tool_call", "search_files", {"pattern": "key"} | args)
    assert (reply is not None) == is_blocked


def test_result_after_timeout_is_recorded(hermes):
    def run_slow_tool():
        hermes.fire_hook("post_tool_call", "look", status="timeout")
        return '{"success": false}'

    hermes.fire_hook("pre_tool_call", "look")
    hermes.fire_hook("tool_execution", "look", next_call=run_slow_tool)
    assert list_outcomes() == ["unknown", "error"]


def test_install_can_be_repeated_and_undone(cli, plugin_directory):
    (plugin_directory / "notes.txt").write_text("mine")
    assert cli("hook", "install", "hermes").status == 0
    assert cli("hook", "uninstall", "hermes").status == 0
    assert [path.name for path in plugin_directory.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_foreign_plugin_is_not_modified(cli, plugin_directory, command):
    (plugin_directory / "mizan.json").unlink()
    (plugin_directory / "__init__.py").write_text("theirs")
    assert cli("hook", command, "hermes").status != 0
    assert (plugin_directory / "__init__.py").read_text() == "theirs"


def test_a_broken_policy_is_not_installed(cli):
    Path("mizan.yaml").write_text("rules: 7")
    assert cli("hook", "install", "hermes", "--into", "plugin").status != 0
    assert not Path("plugin").exists()
