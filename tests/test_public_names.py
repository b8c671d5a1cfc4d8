"""Detects unintended changes to public names, signatures, commands and options."""

from pathlib import Path

import click
import pytest

from mizan import Call
from mizan.cli import _cli
from tests.public_names import assert_unchanged, describe_module, describe_value

SNAPSHOT = Path(__file__).with_name("public_names.txt")
# CrewAI's snapshot is beside its other tests.
MODULES = """chain claims language logic mcpscan notify prompt receipt receipt_v0
adapters adapters.anthropic adapters.asgi adapters.langgraph adapters.openai"""


def describe_command(name, command):
    yield name
    for option in command.params:
        parts = [", ".join(option.opts + option.secondary_opts)]
        if isinstance(option, click.Argument):
            parts = [option.name.upper()]
        if isinstance(option.type, click.Choice):
            parts.append("|".join(option.type.choices))
        if isinstance(option.default, str | int | float) and option.default:
            parts.append(f"= {option.default}")
        traits = {"flag": getattr(option, "is_flag", False), "required": option.required}
        traits["repeated"] = option.multiple or option.nargs < 0
        yield "  " + " ".join(parts + [f"({trait})" for trait, is_set in traits.items() if is_set])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for subcommand in sorted(command.list_commands(context)):
            yield from describe_command(
                f"{name} {subcommand}", command.get_command(context, subcommand)
            )


def test_public_names_match_snapshot(guard):
    lines = [*describe_module("mizan")]
    for module in MODULES.split():
        lines += describe_module(f"mizan.{module}")
    lines += describe_module("mizan.signing", "Ed25519Signer", "HmacSigner", "Signer")
    lines += describe_module("mizan.middleware.decorator", "Options")  # what each `**options` takes
    held = guard.begin(Call("wire", {}))
    lines.append("What a guard hands out")
    with guard.run() as run:
        instances = [
            guard.approvals,
            *guard.approvals.pending(),
            held,
            run,
            run.check_answer("Hello."),
        ]
    for value in instances:
        _, *members = describe_value("", type(value))  # the constructor is not public
        lines += [f"  {type(value).__name__}", *members]
    assert_unchanged(SNAPSHOT, [*lines, *describe_command("$ mizan", _cli)])


def test_changed_signature_fails_with_diff(tmp_path):
    (snapshot := tmp_path / "kept/names.txt").parent.mkdir()
    snapshot.write_text("  pay(amount, wait=1)\n")
    with pytest.raises(
        AssertionError, match=r"-  pay\(amount, wait=1\)\n\+  pay\(amount, \*, wait"
    ):
        assert_unchanged(snapshot, describe_value("pay", lambda amount, *, wait=1: None))
