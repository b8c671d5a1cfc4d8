"""`mizan hook openclaw`, and `install` and `uninstall` for the hosts that load a plugin."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.files import write_private

_PINNED_FILE = "mizan.json"
_WRITTEN_BY = "mizan hook install"
# Maps each file in a plugin's directory to its source file in the adapter.
_HERMES_FILES = {"__init__.py": "loader.py", "plugin.yaml": "plugin.yaml"}
_OPENCLAW_FILES = {name: name for name in ("index.js", "openclaw.plugin.json", "package.json")}

_PATH_TYPE = click.Path(path_type=Path, readable=False)
# Stops the environment, or a `mizan.py` in the working directory, from shadowing a module.
_PYTHON_OPTIONS = ("-E", "-P")

_into_option = click.option(
    "--into",
    type=_PATH_TYPE,
    help="The plugin's directory. [default: the host's standard location]",
)


@click.command()
@click.option("--policy", type=_PATH_TYPE, required=True, help="The policy file.")
@click.option("--home", type=_PATH_TYPE, required=True, help="The home directory.")
@click.option("--protect", type=_PATH_TYPE, multiple=True, help="A path that no tool may access.")
def openclaw(policy: Path, home: Path, protect: tuple[Path, ...]) -> None:
    """Reply to one event from the OpenClaw plugin, read on standard input."""
    try:
        message = json.loads(sys.stdin.buffer.read(limits.PAYLOAD_BYTES))
    except (ValueError, RecursionError):
        message = None
    if not (isinstance(message, dict) and {"hook", "event", "ctx"} <= message.keys()):
        raise MizanError("expected an event from the OpenClaw plugin on standard input")
    handle_message = import_module("mizan.adapters.openclaw.events").handle_bridge_message
    with redirect_stdout(sys.stderr):  # an extension may print
        reply = handle_message(
            message, policy.absolute(), home.absolute(), map(Path.absolute, protect)
        )
    click.echo(json.dumps(reply))


def _add_install_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        _into_option,
        click.option(
            "--home",
            metavar="DIR",
            help="The home directory. [default: as pinned, or by the policy]",
        ),
        click.option(
            "--policy", metavar="FILE", help="The policy. [default: as pinned, or the nearest]"
        ),
    ):
        command = option(command)
    return command


def _resolve_hermes_directory(into: Path | None) -> Path:
    default_directory = (
        import_module("mizan.adapters.hermes.internals").get_hermes_home() / "plugins" / "mizan"
    )
    return Path(into or default_directory).absolute()


def _resolve_openclaw_directory(into: Path | None) -> Path:
    default_directory = (
        import_module("mizan.adapters.openclaw.paths").get_state_directory()
        / "extensions"
        / "mizan"
    )
    return Path(into or default_directory).absolute()


@click.command("hermes")
@_add_install_options
def install_hermes(policy: str | None, home: str | None, into: Path | None) -> None:
    """Write the Hermes Agent plugin. Mizan must be installed in Hermes's own environment."""
    directory = _resolve_hermes_directory(into)
    _write_plugin(
        directory, "hermes", _HERMES_FILES, _resolve_pinned_paths(directory, policy, home)
    )
    click.echo("Enable it, then restart Hermes:\n  hermes plugins enable mizan")
    _echo_uninstall_instructions("hermes", into)


@click.command("openclaw")
@_add_install_options
def install_openclaw(policy: str | None, home: str | None, into: Path | None) -> None:
    """Write the OpenClaw plugin."""
    directory = _resolve_openclaw_directory(into)
    pinned, python = (
        _resolve_pinned_paths(directory, policy, home),
        [sys.executable, *_PYTHON_OPTIONS],
    )
    # A command that cannot start would refuse every call.
    if subprocess.run([*python, "-c", "import mizan"], capture_output=True, check=False).returncode:
        raise MizanError(f"{sys.executable} finds Mizan only through its environment; install it")
    command = [*python, "-m", "mizan", "hook", "openclaw", "--protect", str(directory)]
    command += ["--policy", pinned["policy"], "--home", pinned["home"]]
    _write_plugin(directory, "openclaw", _OPENCLAW_FILES, pinned | {"command": command})
    click.echo("Enable it, then restart OpenClaw:")
    if directory != _resolve_openclaw_directory(None):
        click.echo(f"  openclaw plugins install --link {shlex.quote(str(directory))}")
    click.echo("  openclaw plugins enable mizan")
    click.echo("  openclaw config set plugins.entries.mizan.hooks.allowConversationAccess true")
    _echo_uninstall_instructions("openclaw", into)


@click.command("hermes")
@_into_option
def uninstall_hermes(into: Path | None) -> None:
    """Remove the Hermes Agent plugin."""
    _remove_plugin(_resolve_hermes_directory(into), _HERMES_FILES)
    click.echo("Finish with: hermes plugins disable mizan")


@click.command("openclaw")
@_into_option
def uninstall_openclaw(into: Path | None) -> None:
    """Remove the OpenClaw plugin."""
    _remove_plugin(_resolve_openclaw_directory(into), _OPENCLAW_FILES)
    click.echo("Finish with: openclaw config unset plugins.entries.mizan")


def _resolve_pinned_paths(directory: Path, policy: str | None, home: str | None) -> dict[str, Any]:
    """Return the paths to pin. An omitted `policy` or `home` keeps its pinned value."""
    from mizan.engine.discovery import find_home, find_policy, load_policy

    previous = _read_pinned_settings(directory)
    if policy is None and (policy := previous.get("policy")) and not Path(policy).exists():
        raise MizanError(f"the pinned policy, {policy}, is gone; pass --policy")
    if not isinstance(policy_path := find_policy(policy, Path.cwd()), Path):
        raise MizanError("there is no policy here; write one with `mizan init`, or pass --policy")
    load_policy(policy_path)
    # If the project has moved, its old directory must not be recreated.
    if not home and (pinned_home := previous.get("home")) and Path(pinned_home).parent.is_dir():
        home = pinned_home
    return {"policy": str(policy_path), "home": str(find_home(home, policy_path, Path.cwd()))}


def _read_pinned_settings(directory: Path) -> dict[str, str]:
    """Return the pinned settings, or an empty dict if Mizan did not write `directory`."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (pinned := json.loads((directory / _PINNED_FILE).read_bytes()))[
            "written_by"
        ] == _WRITTEN_BY:
            return {name: value for name, value in pinned.items() if isinstance(value, str)}
    return {}


def _write_plugin(
    directory: Path, host: str, plugin_files: Mapping[str, str], pinned: dict[str, Any]
) -> None:
    if directory.exists() and any(directory.iterdir()) and not _read_pinned_settings(directory):
        raise MizanError(
            f"{directory} contains files that Mizan did not write; move them, or use --into"
        )
    directory.mkdir(0o700, parents=True, exist_ok=True)
    # Written first, so that an interrupted install can be retried.
    settings = json.dumps({"written_by": _WRITTEN_BY, **pinned}, indent=2)
    write_private(directory / _PINNED_FILE, f"{settings}\n".encode())
    for name, source in plugin_files.items():
        write_private(directory / name, (files(f"mizan.adapters.{host}") / source).read_bytes())
    click.echo(f"Wrote {directory}\n  policy: {pinned['policy']}\n  home:   {pinned['home']}")
    click.echo(f"Read its receipts with:\n  mizan log --home {shlex.quote(pinned['home'])}")


def _remove_plugin(directory: Path, plugin_files: Mapping[str, str]) -> None:
    if not _read_pinned_settings(directory):
        raise MizanError(f"{directory} is not a plugin that Mizan wrote")
    cache_directory = directory / "__pycache__"
    for path in (
        *cache_directory.glob("__init__.*.pyc"),
        *(directory / name for name in (*plugin_files, _PINNED_FILE)),
    ):
        path.unlink(missing_ok=True)
    for empty_directory in (cache_directory, directory):
        with suppress(OSError):  # keep files that Mizan did not write
            empty_directory.rmdir()
    click.echo(f"Removed the plugin from {directory}. Receipts are kept.")


def _echo_uninstall_instructions(host: str, into: Path | None) -> None:
    into_argument = f" --into {shlex.quote(str(into.absolute()))}" if into else ""
    click.echo(f"To remove it:\n  mizan hook uninstall {host}{into_argument}")
