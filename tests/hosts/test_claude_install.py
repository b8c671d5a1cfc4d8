import json
import subprocess
import sys
from pathlib import Path

import pytest

from mizan.cli import main
from tests.hosts.test_claude import build_post_event, build_pre_event, build_stop_event

SETTINGS_FILE = Path(".claude/settings.json")
OTHER_HOOK_GROUP = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint"}]}
SETTINGS = {"env": {"NAME": "ميزان"}, "hooks": {"PreToolUse": [OTHER_HOOK_GROUP]}, "model": "opus"}


@pytest.fixture(autouse=True)
def isolate_user_settings(monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(Path("user").absolute()))


def install(*arguments):
    return main(["hook", "install", "claude", *arguments])


def uninstall(*arguments):
    return main(["hook", "uninstall", "claude", *arguments])


def write_settings(raw):
    SETTINGS_FILE.parent.mkdir(exist_ok=True)
    SETTINGS_FILE.write_bytes(raw if isinstance(raw, bytes) else json.dumps(raw).encode())


def run_hook(event):
    command = json.loads(SETTINGS_FILE.read_text())["hooks"][event["hook_event_name"]][-1]["hooks"][
        0
    ]
    return subprocess.run(
        command["command"],
        shell=True,
        cwd=event["cwd"],
        input=json.dumps(event),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"{}",
        b'{"hooks": {}}',
        b'{"hooks": {"Stop": [], "Other": []}}',
        json.dumps(SETTINGS).encode(),
        json.dumps(SETTINGS, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=range(6),
)
def test_uninstall_after_repeated_install_restores_exact_bytes(raw):
    write_settings(raw)
    SETTINGS_FILE.chmod(0o640)
    assert install() == 0
    first_install = SETTINGS_FILE.read_bytes()
    assert b"mizan.adapters.claude" in first_install
    assert (install(), SETTINGS_FILE.read_bytes()) == (0, first_install)
    assert install("--home", "elsewhere") == 0
    assert SETTINGS_FILE.read_bytes().count(b"mizan.adapters.claude") == first_install.count(
        b"mizan.adapters.claude"
    )
    assert (uninstall(), SETTINGS_FILE.read_bytes(), SETTINGS_FILE.stat().st_mode & 0o777) == (
        0,
        raw,
        0o640,
    )


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ([], SETTINGS_FILE),
        (["--local"], ".claude/settings.local.json"),
        (["--settings", "a/b"], "a/b"),
    ],
)
def test_uninstall_removes_file_that_install_created(arguments, path):
    assert (install(*arguments), Path(path).is_file()) == (0, True)
    assert (uninstall(*arguments), Path(path).parent.exists()) == (0, False)
    assert uninstall(*arguments) == 0


def test_other_settings_and_later_edits_are_preserved():
    write_settings(SETTINGS)
    install()
    merged = json.loads(SETTINGS_FILE.read_text())
    assert (merged["env"], merged["hooks"]["PreToolUse"][0]) == (SETTINGS["env"], OTHER_HOOK_GROUP)
    merged["hooks"]["Stop"][0]["hooks"] += OTHER_HOOK_GROUP["hooks"]
    write_settings(merged | {"model": "haiku"})
    uninstall()
    hooks = {"PreToolUse": [OTHER_HOOK_GROUP], "Stop": [{"hooks": OTHER_HOOK_GROUP["hooks"]}]}
    assert json.loads(SETTINGS_FILE.read_text()) == SETTINGS | {"model": "haiku", "hooks": hooks}


def test_symbolic_link_is_preserved():
    Path("real.json").write_text("{}")
    SETTINGS_FILE.parent.mkdir()
    SETTINGS_FILE.symlink_to("../real.json")
    install()
    assert SETTINGS_FILE.is_symlink()
    assert "PreToolUse" in Path("real.json").read_text()


@pytest.mark.parametrize(
    "raw",
    [
        b'{"a": 1,}',
        b'{"a": 1, "a": 2}',
        b'{"a": 1e999}',
        b"[]",
        b'{"hooks": []}',
        b'{"hooks": {"Stop": [{"hooks": [1]}]}}',
        "{}".encode("utf-16"),
    ],
)
def test_invalid_settings_file_is_not_modified(raw, capsys):
    write_settings(raw)
    assert (install(), uninstall(), SETTINGS_FILE.read_bytes()) == (1, 1, raw)
    assert str(SETTINGS_FILE) in capsys.readouterr().err


def test_a_broken_policy_is_not_installed():
    Path("mizan.yaml").write_text("rules: [")
    assert (install(), SETTINGS_FILE.exists()) == (1, False)


def test_install_warns_of_unmatched_tools_and_disabled_hooks(capsys):
    Path("mizan.yaml").write_text("rules: [{tool: [Read, Glob, Grep, Edit], action: allow}]")
    write_settings({"disableAllHooks": True})
    install()
    output = capsys.readouterr().out
    assert "no rule allows Bash, Write," in output
    assert "disableAllHooks" in output


@pytest.mark.parametrize("pinned", [True, False])
def test_working_directory_does_not_affect_installed_hook(pinned):
    policy, home = Path("it's $HOME `x`.yaml"), Path("a home")
    policy.write_text("default: allow")
    install("--home", str(home), *(["--policy", str(policy)] if pinned else []))
    (inner := Path("inner").absolute()).mkdir()
    (inner / "mizan.yaml").write_text("default: block")
    (inner / "json.py").write_text("raise SystemExit(3)")
    process = run_hook(build_pre_event("ls", cwd=str(inner)))
    assert (process.returncode, process.stdout) == (0, "")
    assert not (inner / ".mizan").exists()


def test_missing_interpreter_blocks_only_pre_tool_use():
    install()
    SETTINGS_FILE.write_text(SETTINGS_FILE.read_text().replace(sys.executable, "/missing/python"))
    assert [
        run_hook(event).returncode
        for event in (build_pre_event("ls"), build_post_event("ls"), build_stop_event(""))
    ] == [
        2,
        1,
        1,
    ]


def test_reinstall_keeps_options_unless_overridden(cli):
    Path("conf").mkdir()
    Path("conf/p.yaml").write_text("default: allow")
    output = cli("hook", "install", "claude", "--policy", "conf/p.yaml").out
    assert f"mizan log --home {Path('conf/.mizan').absolute()}" in output
    first_install = SETTINGS_FILE.read_text()
    Path("mizan.yaml").write_text("default: allow")
    assert (install(), SETTINGS_FILE.read_text()) == (0, first_install)
    Path("conf/p.yaml").unlink()
    assert (install(), SETTINGS_FILE.read_text()) == (1, first_install)
    assert install("--no-policy", "--policy", "mizan.yaml") != 0
    assert install("--no-policy") == 0
    assert ".yaml" not in SETTINGS_FILE.read_text()
    assert "conf/.mizan" in SETTINGS_FILE.read_text()


@pytest.mark.parametrize("other", [".claude/settings.local.json", "user/settings.json"])
def test_a_second_hook_is_refused_and_the_first_is_named(cli, other):
    assert install("--settings", other) == 0
    result = cli("hook", "install", "claude")
    assert (result.status, other in result.err, SETTINGS_FILE.exists()) == (1, True, False)
    assert other in cli("hook", "uninstall", "claude").out
    assert (uninstall("--settings", other), install(), install("--settings", other)) == (0, 0, 1)


def test_install_in_subdirectory_warns_and_uninstall_names_project_settings(cli, monkeypatch):
    Path("mizan.yaml").write_text("default: allow")
    assert "Warning" not in cli("hook", "install", "claude").out
    project_settings, inner = SETTINGS_FILE.absolute(), Path("inner").absolute()
    inner.mkdir()
    monkeypatch.chdir(inner)
    assert f"the settings of {inner}," in cli("hook", "install", "claude").out
    assert str(project_settings) in cli("hook", "uninstall", "claude").out
