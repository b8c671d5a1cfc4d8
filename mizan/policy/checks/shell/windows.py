"""Splits PowerShell and cmd scripts into commands, and evaluates their POSIX equivalents."""

import base64
import re
from collections.abc import Iterator

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files, patterns
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.state import FETCHED, SECRET, Shell, merge_taint

_TOKEN = re.compile(
    r"""(?P<comment><\#.*?(?:\#>|$)|(?<!\S)\#[^\n]*)
    |(?P<pipe>\|(?!\|))|(?P<end>[;\n&|(){}]+)|(?P<redirect>[\d*]?>>?(?!&))
    |(?P<word>(?:'[^']*+'|"(?:[^"`]|`.)*+"|`.|\$\{[^}]*\}|[^\s;&|(){},'"`>])++)|(?P<stray>['"])""",
    re.VERBOSE | re.DOTALL,
)
_VERBS = build_word_set(
    "get set new remove clear invoke start stop restart format initialize add out move copy rename "
    "disable unregister foreach where select write test"
)
_REMOVE_COMMANDS = build_word_set("remove-item ri rm del erase rd rmdir")
_LIST_COMMANDS = build_word_set("get-childitem gci dir ls get-item")
_READ_COMMANDS = build_word_set("get-content gc type cat import-clixml")
_WRITE_COMMANDS = build_word_set("set-content add-content out-file new-item ni tee-object")
_COPY_COMMANDS = {
    "copy-item": "cp",
    "copy": "cp",
    "move-item": "mv",
    "move": "mv",
    "rename-item": "mv",
}
_FETCH_COMMANDS = build_word_set("invoke-webrequest invoke-restmethod iwr irm start-bitstransfer")
_FILTER_COMMANDS = build_word_set("where-object where ? select-object sort-object")
_WINDOWS_ONLY_COMMANDS = build_word_set(
    "del erase rd ri gci iex iwr irm icacls takeown robocopy schtasks reg"
)
_VALUE_OPTIONS = build_word_set(
    "-erroraction -ea -exclude -include -filter -value -encoding -itemtype -executionpolicy -ep "
    "-method -body -headers -contenttype"
)
_FETCH_CALL = re.compile(r"download(?:string|data|file)|frombase64string", re.IGNORECASE)
_INVOKE_EXPRESSION = re.compile(r"(?<![\w-])(?:iex|invoke-expression)(?![\w-])", re.IGNORECASE)


def is_windows_command(name: str, words: list[str]) -> bool:
    if name in _WINDOWS_ONLY_COMMANDS or ("-" in name and name.partition("-")[0] in _VERBS):
        return True
    windows_flags = ("/s", "/q", "-recurse", "-force")
    return name in ("rm", "rmdir") and any(word.lower() in windows_flags for word in words)


def evaluate_script(shell: Shell, text: str, stdin: str) -> str:
    output, fetched = stdin, bool(_FETCH_CALL.search(text))
    shell.depth += 1
    try:
        for words, piped in _split_commands(shell, text):
            output = _evaluate_command(shell, words, output if piped else "", output)
            fetched |= FETCHED in output
    finally:
        shell.depth -= 1
    if fetched and _INVOKE_EXPRESSION.search(text):
        shell.report("shell.remote-code")
    shell.has_windows_command = False
    return output


def _split_commands(shell: Shell, text: str) -> Iterator[tuple[list[str], bool]]:
    words: list[str] = []
    piped = redirected = False
    for token in _TOKEN.finditer(text.replace("`\n", " ") + "\n"):
        kind = token.lastgroup
        if kind == "stray":
            shell.context.report_unparsed("shell.unparsed")
        elif kind == "redirect":
            redirected = True
        elif kind == "word":
            if '"' in token[0]:
                for subexpression in re.findall(r"\$\(([^()]*)\)", token[0]):
                    shell.evaluate_script(subexpression, language="windows")
            word = re.sub(
                r"""'([^']*)'|"([^"]*)"|`(.)|\^""",
                lambda match: "".join(match.groups("")),
                token[0],
            )
            if redirected and word.lower() not in ("$null", "nul"):
                files.check_write(shell, word)
            words += [] if redirected else [word]
            redirected = False
        elif kind != "comment":
            if words:
                yield words, piped
            words, piped = [], kind == "pipe"


def _evaluate_command(shell: Shell, words: list[str], stdin: str, last_output: str) -> str:
    if words[1:2] == ["="]:
        shell.variables[words[0].lower()] = "".join(words[2:3])
        return _evaluate_command(shell, words[2:], stdin, last_output) if len(words) > 3 else ""
    name = words[0].replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
    arguments = [_expand_word(shell, word, last_output) for word in words[1:]]
    lowered = [word.lower() for word in arguments]
    if "-whatif" in lowered:
        return UNKNOWN
    operands = [
        word
        for word, previous in zip(arguments, ["", *lowered], strict=False)
        if not re.fullmatch(r"-.*|/\w(?::.*)?", word) and previous not in _VALUE_OPTIONS
    ]
    pattern = next(
        (
            arguments[index + 1]
            for index, word in enumerate(lowered[:-1])
            if word in ("-filter", "-include")
        ),
        "*",
    )
    if name in _REMOVE_COMMANDS or name in ("clear-content", "clc"):
        recursive = any(re.match(r"-r|-fr|/s$", word) for word in lowered) or name.startswith("cl")
        for target in operands or stdin.split("\n"):
            if target.lower().startswith(("hk", "registry::", "cert:")):
                shell.report("shell.accounts")
            elif not target.lower().startswith(("env:", "alias:", "variable:", "function:")):
                files.check_removal(
                    shell, target if pattern == "*" else f"{target}/{pattern}", recursive=recursive
                )
    elif name in _LIST_COMMANDS:
        if any(word.startswith("env:") for word in lowered):
            return UNKNOWN + SECRET
        return "\n".join(path if "*" in path else f"{path}/{pattern}" for path in operands or ["."])
    elif name in _FILTER_COMMANDS or name in ("foreach-object", "%") or name.startswith("$_"):
        return stdin or last_output
    elif name in _READ_COMMANDS:
        return files.check_read(shell, operands)
    elif name in _WRITE_COMMANDS:
        for target in operands[:1]:
            files.check_write(shell, target, append=name != "set-content")
    elif name in _FETCH_COMMANDS:
        shell.evaluate_command(["curl", *(word for word in operands if "://" in word)])
        uploaded_files = [
            arguments[index + 1] for index, word in enumerate(lowered[:-1]) if word == "-infile"
        ]
        if SECRET in merge_taint(stdin, *arguments) or shell.includes_secret_file(uploaded_files):
            shell.report("shell.exfiltration")
        return UNKNOWN + FETCHED
    elif name in ("iex", "invoke-expression"):
        return shell.evaluate_script(" ".join(operands) or stdin, language="windows")
    elif name == "invoke-sqlcmd":
        queries = [
            arguments[index + 1]
            for index, word in enumerate(lowered[:-1])
            if word in ("-q", "-query")
        ]
        return shell.evaluate_command(
            ["sqlcmd", *(f"-Q{query}" for query in queries or operands[:1])]
        )
    elif name in _COPY_COMMANDS or name in ("cd", "set-location", "sl"):
        return shell.evaluate_command([_COPY_COMMANDS.get(name, "cd"), *operands])
    elif is_windows_command(name, arguments) or name in (
        "format",
        "cipher",
        "bcdedit",
        "net",
        "netsh",
    ):
        for finding in patterns.iter_findings(name, lowered):
            shell.report(finding)
    elif re.fullmatch(r"[\w.-]+", name):
        return shell.evaluate_command([name, *arguments], stdin)
    return UNKNOWN


def _expand_word(shell: Shell, word: str, last_output: str) -> str:
    if word.startswith("$_"):
        return last_output.partition("\n")[0] or f"{UNKNOWN}*"
    if re.match(r"\$(?!env:|home\b)\w", word, re.IGNORECASE):
        return re.sub(r"\$\w+", lambda match: shell.variables.get(match[0].lower(), UNKNOWN), word)
    return word


@register_handler("powershell pwsh cmd")
def _handle_windows_shell(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    remaining = iter(words)
    for word in remaining:
        flag = word.lower()
        if flag in ("-ec", "-e") or (len(flag) > 2 and "-encodedcommand".startswith(flag)):
            try:
                stdin = base64.b64decode(next(remaining, "")).decode("utf-16-le")
            except ValueError:
                shell.context.report_unparsed("shell.unparsed")
            break
        if flag in ("-executionpolicy", "-ep", "-windowstyle", "-w"):
            next(remaining, None)
        elif not flag.startswith(("-", "/")):
            stdin = " ".join((word, *remaining))
    if FETCHED in stdin:
        shell.report("shell.remote-code")
    return shell.evaluate_script(stdin, language="windows")
