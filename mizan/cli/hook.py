"""`mizan hook`."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from mizan.core.terminal import escape_controls


class _PluginGroup(click.Group):
    """A group that imports `hook_plugins` only for the commands listed in `plugins`."""

    def __init__(self, *args: Any, plugins: dict[str, str], **options: Any) -> None:
        super().__init__(*args, **options)
        self._plugins = plugins

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *self._plugins])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._plugins:
            return super().get_command(ctx, cmd_name)
        module = import_module("mizan.cli.hook_plugins")
        command: click.Command = getattr(module, self._plugins[cmd_name])
        return command


@click.group(cls=_PluginGroup, plugins={"openclaw": "openclaw"})
def hook() -> None:
    """Guard Claude Code, Hermes Agent or OpenClaw."""


@hook.group(cls=_PluginGroup, plugins={"hermes": "install_hermes", "openclaw": "install_openclaw"})
def install() -> None:
    """Add Mizan to an agent's settings."""


@hook.group(
    cls=_PluginGroup, plugins={"hermes": "uninstall_hermes", "openclaw": "uninstall_openclaw"}
)
def uninstall() -> None:
    """Remove Mizan from an agent's settings."""


# The adapter parses the options: click's exit status for a usage error would allow the call.
@hook.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="")
def claude(words: tuple[str, ...]) -> int:
    """Handle one Claude Code hook event, read from standard input.

    \b
    --policy FILE    The policy. Default: MIZAN_POLICY, or the nearest mizan.yaml.
    --no-policy      Apply only the built-in checks.
    --home DIR       The home directory.
    --settings FILE  The file that defines the hook. No tool may access it.
    """
    return int(import_module("mizan.adapters.claude.process").main(words))


def _add_settings_options(command: Callable[..., None]) -> Callable[..., None]:
    local_option = click.option("--local", is_flag=True, help="Use .claude/settings.local.json.")
    settings_option = click.option("--settings", metavar="FILE", help="Use this settings file.")
    return local_option(settings_option(command))


def _import_installation() -> Any:
    return import_module("mizan.adapters.claude.installation")


def _resolve_settings_path(settings: str | None, local: bool) -> Path:
    if settings is not None and (local or not settings):
        raise click.UsageError(
            "--settings must be a non-empty path, and cannot be used with --local"
        )
    return Path(_import_installation().resolve_settings_file(settings, local))


@install.command("claude")
@_add_settings_options
@click.option("--policy", metavar="FILE", help="Default: as pinned, MIZAN_POLICY, or the nearest.")
@click.option("--no-policy", is_flag=True, help="Apply only the built-in checks.")
@click.option("--home", metavar="DIR", help="Default: as pinned, MIZAN_HOME, or by the policy.")
def install_claude(
    settings: str | None, local: bool, policy: str | None, no_policy: bool, home: str | None
) -> None:
    """Merge the hook into this project's .claude/settings.json."""
    if no_policy and policy is not None:
        raise click.UsageError("--policy and --no-policy are mutually exclusive")
    path = _resolve_settings_path(settings, local)
    for line in _import_installation().install(path, policy, home, no_policy=no_policy):
        click.echo(escape_controls(line))


@uninstall.command("claude")
@_add_settings_options
def uninstall_claude(settings: str | None, local: bool) -> None:
    """Remove the hook from this project's .claude/settings.json."""
    for line in _import_installation().uninstall(_resolve_settings_path(settings, local)):
        click.echo(escape_controls(line))
