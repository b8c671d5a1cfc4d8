"""Handlers for programs that run another command, a script or inline code."""

import re
import shlex
import tomllib
from itertools import takewhile
from pathlib import Path

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files, network
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import FETCHED, SECRET, TAINT_MARKERS, Shell, merge_taint

_WRAPPERS = tomllib.loads(Path(__file__).with_name("wrappers.toml").read_text("utf-8"))
_ASSIGNMENT = re.compile(r"\w+=")
_SHELL_VALUE_OPTIONS = build_word_set("-o -O --rcfile --init-file")
_REMOTE_DIRECTORY = "/remote/directory"
"""The working directory on a remote host or in a container, which is outside the workspace."""


def evaluate_wrapper(shell: Shell, name: str, words: list[str], stdin: str) -> str | None:
    """Evaluate the wrapped command and return its output, or None if `name` is not a wrapper."""
    if (wrapper := _WRAPPERS.get(name)) is None:
        return None
    value_options = build_word_set(wrapper.get("valued", "")) | build_word_set(
        wrapper.get("script", "")
    )
    options = Options(words, value_options, stop_at_operand=not wrapper.get("anywhere"))
    scripts = options.get_values(*wrapper.get("script", "").split())
    if "verbs" in wrapper:
        if options.operands and options.operands[0] in wrapper.get("groups", "").split():
            options = Options(options.operands[1:], value_options, stop_at_operand=True)
        if options.operands and options.operands[0] in wrapper["verbs"].split():
            options = Options(options.operands[1:], value_options, stop_at_operand=True)
        elif not options.operands or options.operands[0] not in wrapper.get("runs", "").split():
            return None
    if name == "ssh" and options.operands:
        network.check_address(shell, options.operands[0])
    for _ in range(wrapper.get("skip", 0)):
        options.operands = (
            remaining := Options(options.operands[1:], value_options, stop_at_operand=True)
        ).operands
        scripts += remaining.get_values(*wrapper.get("script", "").split())
    command = [] if wrapper.get("anywhere") else options.operands
    if options.has_any(*wrapper.get("inert", "").split()):
        return f"/usr/bin/{command[0]}" if command else UNKNOWN
    assignments = [word.partition("=")[::2] for word in takewhile(_ASSIGNMENT.match, command)]
    shell.variables.update(assignments)
    command = command[len(assignments) :]
    if wrapper.get("remote") and SECRET in stdin:
        shell.report("shell.exfiltration")
    directory = next(
        map(shell.get_absolute_path, options.get_values(*wrapper.get("chdir", "").split())), None
    )
    with shell.enter_subshell(_REMOTE_DIRECTORY if wrapper.get("remote") else directory):
        if scripts:
            return merge_taint(*(shell.evaluate_script(script, stdin) for script in scripts))
        if not command:
            if name == "env":
                return UNKNOWN + SECRET
            return evaluate_shell_input(shell, stdin) if wrapper.get("shell") and stdin else UNKNOWN
        if wrapper.get("joins"):
            return shell.evaluate_script(" ".join(command), stdin)
        return shell.evaluate_command(command, stdin)


def evaluate_shell_input(
    shell: Shell, text: str, stdin: str = "", *, must_be_known: bool = False
) -> str:
    """Evaluate `text` that is passed to a shell as a script."""
    if FETCHED in text:
        shell.report("shell.remote-code")
    elif must_be_known and not TAINT_MARKERS.sub("", text).strip("*\n "):
        shell.context.report_unparsed("shell.unparsed")
    lines = (line for line in text.split("\n") if not TAINT_MARKERS.fullmatch(line.strip()))
    return shell.evaluate_script("\n".join(lines), stdin)


@register_handler("sh bash zsh dash ksh ash fish csh tcsh")
def _handle_shell(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _SHELL_VALUE_OPTIONS, stop_at_operand=True)
    first, *rest = options.operands or ["-"]
    if options.has_any("-n", "--version"):
        return UNKNOWN
    if options.has_any("-c"):
        shell.variables |= {str(index): value for index, value in enumerate(rest)}
        shell.variables["@"] = shell.variables["*"] = " ".join(rest[1:]) or UNKNOWN
    with shell.enter_subshell():
        if options.has_any("-c"):
            return evaluate_shell_input(shell, first, stdin, must_be_known=True)
        if options.has_any("-s") or first in ("-", "/dev/stdin"):
            return evaluate_shell_input(
                shell, stdin, must_be_known=bool(stdin) and stdin != UNKNOWN
            )
        return evaluate_shell_input(shell, shell.get_content(first), stdin)


@register_handler("source .")
def _handle_source(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    path = (words or [""])[0]
    return evaluate_shell_input(shell, stdin if path == "/dev/stdin" else shell.get_content(path))


@register_handler("eval")
def _handle_eval(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    return evaluate_shell_input(shell, " ".join(words), stdin)


@register_handler("alias trap")
def _handle_deferred_command(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    for word in words if name == "alias" else words[:1]:
        with shell.enter_subshell():
            shell.evaluate_script(word.partition("=")[2] if name == "alias" else word)
    return UNKNOWN


_CODE_OPTIONS = build_word_set("-c -e -E -r -p --eval --print")
_QUOTED = r"""[rfb]?(?:"((?:[^"\\\n]|\\.){0,999})"|'((?:[^'\\\n]|\\.){0,999})')"""
_CALL = re.compile(
    r"\b(?:(?P<tree>rmtree|rm_rf|rm_r|remove_tree|remove_dir|rmSync|rmdirSync|rimraf)"
    r"|(?P<file>os\.remove|unlink|unlinkSync)"
    r"|(?P<command>system|popen|exec|execSync|shell_exec|passthru|subprocess\.\w+))"
    rf"[ (]+(?:[\w.]+\()?(?:{_QUOTED}|(?P<list>\[[^\]\n]{{0,999}}\]))"
)
_CALL_NAMES = (
    "rm",
    "remove",
    "unlink",
    "system",
    "popen",
    "exec",
    "subprocess",
    "passthru",
    "rimraf",
)
_APPROVAL_CALL = re.compile(r"\.(?:approve|reject)\b")
_SOCKET_SHELL = re.compile(r"dup2|pty\.spawn|/bin/(?:ba)?sh['\" ]")
_REMOTE_CODE_CALL = re.compile(r"\b(?:exec|eval)\([^\n]{0,99}(?:urlopen|requests\.get|b64decode)")


@register_handler("python node nodejs deno perl ruby php")
def _handle_interpreter(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _CODE_OPTIONS - {"-p"} | {"-m", "-W", "-X"}, stop_at_operand=True)
    for module in options.get_values("-m")[:1] if name == "python" else ():
        return shell.evaluate_command(
            [module, *words[words.index(module) + 1 :]] if module in words else [], stdin
        )
    if name in ("perl", "ruby") and options.has_any("-i"):
        for word in Options(words, build_word_set("-e")).operands:
            files.check_modification(shell, word)
    script = options.operands[0] if options.operands else "-"
    code = "\n".join(options.get_values(*_CODE_OPTIONS))
    if not code:
        code = stdin if script == "-" else shell.get_content(script)
        if FETCHED in code:
            shell.report("shell.remote-code")
    _check_code(shell, code)
    return merge_taint(stdin, *words)


def _check_code(shell: Shell, code: str) -> None:
    """Check only calls with a literal argument: other languages are not parsed."""
    mentioned = shell.context.protected.find_references(code)
    if any(
        re.search(rf"""['"/]{re.escape(name)}['"/]""", code, re.IGNORECASE) for name in mentioned
    ) or ("mizan" in code and _APPROVAL_CALL.search(code)):
        shell.report("mizan.protected")
    if not any(name in code for name in _CALL_NAMES) and "dup2" not in code:
        return
    if "ocket" in code and "connect" in code and _SOCKET_SHELL.search(code):
        shell.report("shell.remote-control")
    if _REMOTE_CODE_CALL.search(code):
        shell.report("shell.remote-code")
    was_certain, shell.context.is_certain = shell.context.is_certain, False
    for call in _CALL.finditer(code):
        text = call[4] or call[5] or ""
        if call["list"]:
            text = shlex.join(
                double_quoted or single_quoted
                for double_quoted, single_quoted in re.findall(_QUOTED, call["list"])
            )
        if call["command"]:
            shell.evaluate_script(text)
        else:
            files.check_removal(shell, text, recursive=bool(call["tree"]))
    shell.context.is_certain = was_certain
