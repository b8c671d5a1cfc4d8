"""The root command and `main`. Each subcommand's module is imported only when it runs."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

import click

from mizan.core.errors import MizanError
from mizan.core.formatting import suggest_spelling
from mizan.core.terminal import escape_controls
from mizan.core.values import escape_surrogates

USAGE_ERROR = 64

_COMMANDS = {
    "Start here": {
        "init": ("setup", "Write a starter policy."),
        "demo": ("demo", "Run a guarded demo agent, with no API key."),
        "log": ("log", "List the receipts in the store."),
        "show": ("show", "Show one receipt, with its arguments and result."),
        "verify-log": ("verify", "Verify a whole log: signatures, order and links."),
    },
    "People, policies": {
        "serve": ("serve", "Start the web console and the JSON API."),
        "approvals": ("approvals", "List, approve and reject held calls."),
        "policy": ("policy", "Check, explain, test, replay or draft a policy."),
    },
    "Claims": {
        "status": ("trust", "Show trust by agent, model and tool."),
        "audit": ("audit", "Verify a transcript's claims against its calls."),
        "check-claims": ("audit", "Verify a file of claimed results against the store."),
        "ci": ("trust", "Fail a build on an invalid log, low trust or too few receipts."),
        "analyze": ("trust", "Show misreports, blocks, errors, repeats, slow tools and tokens."),
        "feedback": ("trust", "Suggest changes to the prompt and the policy."),
        "watch": ("trust", "Print false claims, refusals and failures as they happen."),
    },
    "Other programs": {
        "hook": ("hook", "Guard Claude Code, Hermes Agent or OpenClaw."),
        "proxy": ("proxy", "Guard the tool calls between any program and its model."),
        "wrap": ("proxy", "Run a program behind that proxy."),
        "import": ("importing", "Convert past transcripts to receipts."),
    },
    "MCP": {
        "scan": ("scan", "Scan tool descriptors, a server or a client's config for poisoning."),
        "gateway": ("servers", "Guard the calls between any MCP client and server."),
        "mcp": ("servers", "Serve the governance tools."),
        "token": ("tokens", "Create, list and revoke bearer tokens."),
    },
    "Arabic arguments": {
        "check-schema": ("constraints", "Check the x-mtg constraints in tool definitions."),
        "eval": ("constraints", "Report violation rates for recorded calls, by model and dialect."),
    },
    "Evidence": {
        "report": ("report", "Write an HTML report on a log."),
        "export": ("export", "Write the store's log as JSONL or CSV."),
        "checkpoint": ("checkpoint", "Sign the log's tree head, to detect later truncation."),
        "disclose": ("disclose", "Export a single call with its inclusion proof."),
        "verify": ("verify", "Verify a receipt, a disclosure or a checkpoint."),
        "diff": ("diff", "Compare two receipts."),
    },
    "Maintenance": {
        "erase": ("erase", "Permanently delete arguments and results."),
        "keys": ("keys", "List, rotate, revoke and export keys."),
        "store": ("store", "Migrate the store to PostgreSQL, or rebuild its index."),
        "doctor": ("doctor", "Check the policy, keys, store and frameworks."),
        "keygen": ("setup", "Generate an Ed25519 key file."),
    },
}
_MODULES = {name: entry[0] for group in _COMMANDS.values() for name, entry in group.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:  # shell completion
                return None
            ctx.fail(f"No such command {cmd_name!r}. {suggest_spelling(cmd_name, _MODULES)}")
        module = import_module(f"mizan.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(
            module, cmd_name.replace("-", "_") + "_" * iskeyword(cmd_name)
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Describe only the first section's commands, so that the help fits on one screen."""
        first_title, *other_titles = _COMMANDS
        _write_section(first_title, formatter)
        with formatter.section("More"):
            formatter.write_dl([(title, " ".join(_COMMANDS[title])) for title in other_titles])


def _write_section(title: str, formatter: click.HelpFormatter) -> None:
    with formatter.section(title):
        formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS[title].items()])


def _print_all_commands(ctx: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        formatter = ctx.make_formatter()
        for title in _COMMANDS:
            _write_section(title, formatter)
        click.echo(formatter.getvalue(), nl=False)
        ctx.exit()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mizan")
@click.option(
    "--commands",
    is_flag=True,
    expose_value=False,
    callback=_print_all_commands,
    help="Describe every command.",
)
def _cli() -> None:
    """Check an agent's tool calls against a policy, and prove what ran."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `mizan` command.

    Args:
        argv: The arguments, without the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status. A usage error is 64, so that it cannot be mistaken for a verdict.
    """
    arguments = sys.argv[1:] if argv is None else argv
    try:
        if any(escape_surrogates(argument) != argument for argument in arguments):
            raise click.UsageError("an argument is not UTF-8 text")
        return int(_cli.main(argv, "mizan", standalone_mode=False) or 0)
    except click.UsageError as error:
        error.show()
        return USAGE_ERROR
    except click.Abort:
        return 130
    except MizanError as error:
        click.echo(f"mizan: {escape_controls(str(error))}", err=True)
        return error.exit_status
    except BrokenPipeError:
        # The pipe is closed, so flushing stdout at exit would print another error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        click.echo(f"mizan: {escape_controls(f'{prefix}{error.strerror or error}')}", err=True)
        return 1
