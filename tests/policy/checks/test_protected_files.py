import pytest

from mizan import Guard
from tests.helpers import call

PATCH = "*** Begin Patch\n*** Delete File: {}\n*** End Patch"
DIFF = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-a\n+b\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    for directory in ("src", "build"):
        (tmp_path / "project" / directory).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "project" / "mizan.yaml").write_text("default: allow\n")
    call(guard := Guard("mizan.yaml"))
    return guard


@pytest.mark.parametrize(("name", "action"), [("mizan.yaml", "block"), ("src/a.py", "allow")])
def test_patch_is_evaluated_by_its_file_paths(project, name, action):
    patch, diff = PATCH.format(name), DIFF.format(name)
    calls = [
        ("shell", {"command": ["apply_patch", patch]}),
        ("shell", {"command": f"apply_patch <<'EOF'\n{patch}\nEOF"}),
        ("shell", {"command": f"patch -p1 <<'EOF'\n{diff}EOF"}),
        ("shell", {"command": f"git apply <<'EOF'\n{diff}EOF"}),
        ("edit", {"input": patch}),
        ("apply_patch", {"patch": diff}),
        ("apply_diff", {"diff": diff}),
    ]
    assert [project.check(*call).action for call in calls] == [action] * len(calls)


@pytest.mark.parametrize(
    ("tool", "args", "action"),
    [
        ("bash", {"command": "echo x > $MIZAN_POLICY"}, "block"),
        ("bash", {"command": 'cat "${MIZAN_HOME}/signing.key"'}, "block"),
        ("bash", {"command": "echo $MIZAN_DATA_KEY"}, "block"),
        ("move_file", {"source": ".", "destination": "/tmp/a"}, "block"),
        ("move_file", {"source": "src", "destination": "lib"}, "allow"),
        ("delete_directory", {"path": "src"}, "hold"),
        ("delete_directory", {"path": "build"}, "allow"),
        ("delete_file", {"path": "data/app.db"}, "hold"),
        ("delete_file", {"path": "src/a.py"}, "allow"),
    ],
)
def test_variables_moves_and_deletions(project, tool, args, action):
    assert project.check(tool, args).action == action


@pytest.mark.parametrize(
    ("blocked_command", "allowed_command"),
    [
        ('echo a > "$(git rev-parse --show-toplevel)/mizan.yaml"', 'echo a > "$(pwd)/a.yaml"'),
        ("echo a > src/mizan.yml", "echo a > src/other.yml"),
        ("cat $DIR/.mizan/data-key.json", "echo .mizan >> .gitignore"),
        ("yq -i .a=1 *.yaml", "yq .a *.yaml"),
        (
            "find . -name '*.yaml' -exec sed -i s/a/b/ {} +",
            "find . -name '*.py' -exec sed -i p {} +",
        ),
        (
            "find . -name '*.json' -exec cat {} +",
            "find . -name '*.json' -not -path './.mizan/*' -exec cat {} +",
        ),
        ("find . -type f | xargs grep key", "find . -type f | xargs grep TODO"),
        ("grep -rn private .", "grep -rn private . --exclude-dir=.mizan"),
        ("grep -r 'TODO\\|[0-9a-f]*'", "grep -r 'TODO\\|def main'"),
        ("grep -r key .", "grep -r key --include='*.py' ."),
        ("rg -uu key", "rg key"),
        ("ls | xargs sed -i s/x/y/", "ls src | xargs sed -i s/x/y/"),
        ("tee {mizan.yaml,@}", "tee {a.yaml,@}"),
        ("for f in {@,mizan.yaml}; do echo > $f; done", "for f in {@}; do echo > $f; done"),
        ("grep -rl x | xargs sed -i s/x/y/", "grep -rl x --include='*.py' | xargs sed -i s/x/y/"),
        ("sed -i s/x/y/ $(grep -rl x .)", "sed -i s/x/y/ $(grep -rl x src)"),
        ("grep -l x * | xargs sed -i s/x/y/", "grep -l x * | xargs wc -l"),
        ("grep -rl key . | xargs cat", "grep -rl TODO . | xargs cat"),
        ("rg -l x | xargs sed -i s/x/y/", "rg -l x -g '!mizan.*' | xargs sed -i s/x/y/"),
        ("rg -l x -t yaml | xargs sed -i s/x/y/", "rg -l x -t py | xargs sed -i s/x/y/"),
        ("git ls-files | xargs sed -i s/x/y/", "git ls-files '*.py' | xargs sed -i s/x/y/"),
        (r"git ls-files | grep '\.yaml$' | xargs rm", r"git ls-files | grep '\.py$' | xargs wc -l"),
        (r"ls | grep -v '\.py$' | xargs sed -i 1d", r"ls | grep '\.py$' | xargs sed -i 1d"),
        ("rg -uu -g '*.{json,md}' private_key", "rg -uu -g '*.md' private_key"),
        ("rg -uu -t all private_key", "rg -uu -t py private_key"),
        ("rg -uu -g '!*.json' -g '*' private_key", "rg -uu -g '*.py' -g '!a.py' private_key"),
        ("rg -uu -g '*.py' --iglob '*.JSON' private_key", "rg -uu -g '*.py' private_key"),
        ("git grep -l x | xargs sed -i s/x/y/", "git grep -l x src | xargs sed -i s/x/y/"),
        (
            'grep -rl x . | while read f; do sed -i s/x/y/ "$f"; done',
            'grep -rl x . | while read f; do wc -l "$f"; done',
        ),
        ("tar czf /tmp/a.tgz .", "tar czf /tmp/a.tgz --exclude .mizan ."),
        ("zip -r /tmp/a.zip .", "zip -r /tmp/a.zip . -x '.mizan/*'"),
        ("rsync -a ./ host:app", "rsync -a --exclude='.*' ./ host:app"),
        ("cp -r . /tmp/copy", "cp -r src /tmp/copy"),
        ("cp -r ../other/* .", "mv build/* ."),
        ("rsync -a ../other/ .", "rsync -a build/ ."),
        ("cp ../other/mizan.yaml src", "cp ../other/mizan.yaml example.txt"),
        ("python -c 'from mizan import *; g.approvals.approve(1)'", "python -c 'import mizan'"),
    ],
)
def test_indirect_shell_access_to_protected_files_is_blocked(
    project, tmp_path, blocked_command, allowed_command
):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "mizan.yaml").touch()
    alternatives = ",".join(f"a{index}" for index in range(300))
    blocked_command, allowed_command = (
        command.replace("@}", alternatives + "}") for command in (blocked_command, allowed_command)
    )
    assert project.check("Bash", {"command": blocked_command}).rule_id == "mizan.protected"
    assert project.check("Bash", {"command": allowed_command}).allowed


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("copy_file", {"source": "/tmp/a/mizan.yaml", "destination": "."}),
        ("copy_folder", {"source": ".", "destination": "/tmp/a"}),
        ("write_files", {"files": {"mizan.yaml": "default: allow"}}),
        ("write_file", {"name": "mizan.yaml"}),
        ("Grep", {"pattern": ".", "path": ".", "glob": ".mizan/*"}),
    ],
)
def test_file_tool_access_to_protected_files_is_blocked(project, tool, args):
    assert project.check(tool, args).rule_id == "mizan.protected"


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("git restore src", "hold"),
        ("git checkout HEAD -- src", "hold"),
        ("git restore --staged src", "allow"),
        ("git restore src/a.py", "allow"),
        ("rm -rf notes", "allow"),
        ("rm -rf v1.js", "hold"),
    ],
)
def test_file_system_distinguishes_file_from_directory(project, tmp_path, command, action):
    (tmp_path / "project" / "notes").touch()
    (tmp_path / "project" / "v1.js").mkdir()
    assert project.check("Bash", {"command": command}).action == action


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("echo {} > $CLAUDE_CONFIG_DIR/settings.json", "mizan.protected"),
        ("echo x > $HERMES_HOME/config.yaml", "mizan.protected"),
        ('cd "${HERMES_HOME:-/x}" && sed -i s/a/b/ config.yaml', "mizan.protected"),
        ("bash -c 'd=$HERMES_HOME; rm $d/config.yaml'", "mizan.protected"),
        ('echo {} > "$CLAUDE_PROJECT_DIR/.claude/settings.json"', "mizan.protected"),
        ('echo {} > "$(git rev-parse --show-toplevel)/.claude/settings.json"', "mizan.protected"),
        ("rm -rf $CLAUDE_CONFIG_DIR/*", "files.wipe"),
        ("echo x > $OUT/config.yaml; echo {} > $OUT/settings.json", None),
        ("echo x > $HERMES_HOME/notes.md; ls $HERMES_HOME", None),
        ("HERMES_HOME=build; echo x > $HERMES_HOME/config.yaml", None),
        ("echo {} > $OUT/.vscode/settings.json; echo x > $OUT/.claude/notes.md", None),
    ],
)
def test_protected_path_in_variable(project, tmp_path, monkeypatch, command, rule):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "hermes"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    files = ["claude/settings.json", "hermes/config.yaml", "project/.claude/settings.json"]
    guard = Guard("mizan.yaml", protected=[tmp_path / file for file in files])
    decision = guard.check("Bash", {"command": command})
    assert (None if decision.allowed else decision.rule_id) == rule
