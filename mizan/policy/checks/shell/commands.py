"""Evaluates one command: a program and its arguments."""

import re
from itertools import pairwise

from mizan.policy.checks import protected_files
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import (
    databases,
    file_commands,
    find,
    git,
    grep,
    network,
    patterns,
    windows,
    wrappers,
)
from mizan.policy.checks.shell.handlers import HANDLERS
from mizan.policy.checks.shell.state import FETCHED, TAINT_MARKERS, Shell, merge_taint

# Imported to register their handlers.
__all__ = [
    "databases",
    "evaluate_command",
    "file_commands",
    "find",
    "git",
    "grep",
    "network",
]

_VERSIONED = re.compile(r"(python|pypy|perl|ruby|php|sqlite|mkfs|newfs)(?:[\d.]+|[._]\w+)")
_TEXT_OPERAND_PROGRAMS = ("echo", "printf", "grep", "rg", "ls", "test", "[", "sed", "awk", "find")
_EXCLUDE_OPTION = re.compile(r"--(?:exclude|ignore)[\w-]*|-x")
_AMBIGUOUS_FINDINGS = ("shell.power", "shell.accounts")
_DANGEROUS_RM_OPTION = re.compile(r"-[a-zA-Z]*(?:[rR]f|f[rR])[a-zA-Z]*|--no-preserve-root")


def evaluate_command(shell: Shell, words: list[str], stdin: str) -> str:
    program, arguments = words[0], words[1:]
    name = program.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
    if not name.isalpha():
        if TAINT_MARKERS.search(name) or "*" in name or "?" in name:
            return _evaluate_unknown_program(shell, program, arguments, stdin)
        name = match[1] if (match := _VERSIONED.fullmatch(name)) else name
    if windows.is_windows_command(name, arguments):
        shell.has_windows_command = True
        return UNKNOWN
    if name not in _TEXT_OPERAND_PROGRAMS:
        _check_protected_files(shell, arguments)
    report_pattern_findings(shell, name, arguments)
    if "/" in program and shell.files and (text := shell.get_content(program)) != UNKNOWN:
        interpreter = re.match(r"#!\S*/(?:env )?(\w+)", text)
        return shell.evaluate_command([interpreter[1] if interpreter else "sh", program], stdin)
    if (handler := HANDLERS.get(name)) is not None:
        if name in ("python", "php") and arguments:  # such as `python manage.py flush`
            report_pattern_findings(shell, arguments[0].rpartition("/")[2], arguments[1:])
        return handler(shell, name, arguments, stdin)
    output = wrappers.evaluate_wrapper(shell, name, arguments, stdin)
    return merge_taint(stdin, *arguments) if output is None else output


def report_pattern_findings(shell: Shell, name: str, words: list[str]) -> None:
    for finding in patterns.iter_findings(name, words):
        # To a thermostat or a robot, `shutdown` is an ordinary command.
        if not (shell.is_plain_words and finding in _AMBIGUOUS_FINDINGS):
            shell.report(finding)


def _check_protected_files(shell: Shell, words: list[str]) -> None:
    """Report any argument that is a protected file, regardless of the program."""
    find_names = shell.context.protected.find_names
    for previous, word in pairwise(["", *words]) if find_names(" ".join(words)) else ():
        is_excluded = _EXCLUDE_OPTION.fullmatch(previous) or _EXCLUDE_OPTION.match(word)
        if find_names(word) and len(word) < 4096 and not is_excluded:
            path = word.partition("=")[2] if word.startswith("-") else word.lstrip("@")
            if any(
                protected_files.is_protected(resolved_path, "read", shell.context)
                for resolved_path in shell.resolve_paths(path)
            ):
                shell.report("mizan.protected")


def _evaluate_unknown_program(shell: Shell, program: str, words: list[str], stdin: str) -> str:
    """A variable such as `$PYTHON` is usually a harmless program, so evaluate its arguments."""
    if FETCHED in program or FETCHED in stdin:  # as in `curl … | $SHELL`
        shell.report("shell.remote-code")
    elif not TAINT_MARKERS.fullmatch(program.rpartition("/")[2]):
        shell.context.report_unparsed("shell.unparsed")
    if any(map(_DANGEROUS_RM_OPTION.fullmatch, words)):
        shell.evaluate_command(["rm", *words])
    elif words and TAINT_MARKERS.fullmatch(program) and words[0].isalpha():
        shell.evaluate_command(words, stdin)  # the variable may be empty, or `sudo`
    return merge_taint(stdin, *words)
