"""Checks one command, or one program with its arguments."""

import re

from mizan.policy.checks.context import Context
from mizan.policy.checks.locations import make_absolute
from mizan.policy.checks.protected_files import find_protected_variables
from mizan.policy.checks.shell import commands, syntax, windows
from mizan.policy.checks.shell.state import Shell

_PLAIN_WORDS = re.compile(r"(?!sudo |systemctl |userdel )[\w ]*")
_EVALUATORS = {"bash": syntax.evaluate_script, "windows": windows.evaluate_script}


def check_command(
    command: str | list[str], context: Context, directory: str | None, *, powershell: bool
) -> None:
    """`command` is a script, or a program and its arguments."""
    _evaluate_command(command, context, directory, powershell, {})
    text = command if isinstance(command, str) else " ".join(command)
    if "$" in text and (variables := find_protected_variables(text, context)):
        # The tool's environment may differ from this process's, so these values can only add a
        # finding, never remove one.
        trial_context = Context(context.settings, context.protected)
        trial_context.is_certain = context.is_certain
        _evaluate_command(command, trial_context, directory, powershell, variables)
        if "mizan.protected" in trial_context.findings:
            context.report("mizan.protected")


def _evaluate_command(
    command: str | list[str],
    context: Context,
    directory: str | None,
    powershell: bool,
    variables: dict[str, str],
) -> None:
    base_directory = context.workspace
    if directory is not None:
        base_directory = make_absolute(directory, base_directory, context)
    shell = Shell(context, base_directory, commands.evaluate_command, _EVALUATORS)
    shell.variables |= variables
    if isinstance(command, list):
        shell.evaluate_command(command)
    else:
        shell.is_plain_words = (
            not context.is_certain and _PLAIN_WORDS.fullmatch(command) is not None
        )
        shell.evaluate_script(command, language="windows" if powershell else "bash")
