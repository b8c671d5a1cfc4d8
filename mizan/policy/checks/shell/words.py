"""Word expansion: quote removal, variable and brace expansion, and command substitution."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress

from tree_sitter import Node

from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell.state import SECRET, SECRET_VARIABLE, Shell, merge_taint

_SPLIT = "\ue010"
_BRACES = {ord("{"): "\ue011", ord(","): "\ue012", ord("}"): "\ue013"}
_RESTORE_BRACES = {ord(marker): code for code, marker in _BRACES.items()}
_BRACE_LIST = re.compile("\ue011([^\ue011\ue013]*\ue012[^\ue011\ue013]*)\ue013")
_WORD_CHARS = 100
"""Budget cost of each brace-expanded word beyond its length, since it may be a path to check."""
_EXPANSION_CHAR = re.compile(r"[$`\\]")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')
_BACKTICKS = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_HIDDEN_SUBSTITUTION = re.compile(r"(?<!\\)\$\((?!\()")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\")
_SECRET_NAME = re.compile(r"SECRET|PASSWORD|PASSWD|PRIVATE_KEY|TOKEN|API_?KEY", re.IGNORECASE)
_SIGNING_KEY_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "PRIVATE_KEY", "SSH_PRIVATE_KEY", "SECRET_KEY")
"""Signing keys. Unlike a token, no client has a reason to send one."""
_PARAMETER = re.compile(r"\$\{(\w+)(?:(:?[-=?])|\}$)")


def get_node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def unescape(text: str) -> str:
    """Decode escape sequences as `$'…'`, `printf` and `echo -e` do."""
    if "\\" in text:
        with suppress(ValueError):
            escaped = re.sub(r"\\(?![\\abfnrtv0-7xuU'\"])|\\\\", r"\\\\", text)
            return codecs.decode(escaped.encode("latin-1", "backslashreplace"), "unicode_escape")
    return text


class WordExpander:
    def __init__(self, shell: Shell, walk: Callable[[Node], str]) -> None:
        self._shell = shell
        self._walk = walk

    def expand_fields(self, node: Node) -> list[str]:
        """Expand `node` into fields, with word splitting and brace expansion."""
        kind = node.type
        if kind == "word":
            text = get_node_text(node)
            if "\\" not in text and "{" not in text and "`" not in text:
                return [text]
        elif kind == "raw_string" or (
            kind == "string" and not _EXPANSION_CHAR.search(get_node_text(node))
        ):
            return [get_node_text(node)[1:-1]]
        value = self._expand_node(node, quoted=False)
        if _SPLIT not in value and not value.count("\ue011") and "\ue012" not in value:
            return [value.translate(_RESTORE_BRACES)] if value or kind == "string" else []
        fields = [field for field in value.split(_SPLIT) if field]
        return [
            word.translate(_RESTORE_BRACES)
            for field in fields
            for word in _expand_braces(field, self._shell)
        ]

    def expand_unsplit(self, node: Node) -> str:
        """Expand `node` without word splitting, as in an assignment."""
        return self._expand_node(node, quoted=True).translate(_RESTORE_BRACES)

    def _expand_node(self, node: Node, quoted: bool) -> str:
        kind = node.type
        if kind in ("word", "number") or not (node.is_named or node.child_count):
            text = self.expand_backticks(get_node_text(node))
            if _WINDOWS_PATH.match(text):
                return text
            return _ESCAPE.sub(r"\1", text.translate(_BRACES))
        if kind == "raw_string":
            return get_node_text(node)[1:-1]
        if kind in ("string", "heredoc_body"):
            return self.expand_quoted(node)
        if kind == "ansi_c_string":
            return unescape(get_node_text(node)[2:-1])
        if kind in ("concatenation", "command_name", "translated_string"):
            parts = node.children[kind == "translated_string" :]
            return "".join(self._expand_node(part, quoted) for part in parts)
        if kind == "process_substitution":
            with self._shell.enter_subshell():
                return "/dev/fd/<" + self._walk(node)
        if kind == "command_substitution":
            value = self._evaluate_substitution(node)
        elif kind in ("simple_expansion", "expansion"):
            value = self._expand_variable(node)
        elif kind == "array":
            value = " ".join(self.expand_unsplit(item) for item in node.named_children)
        else:
            if (
                _HIDDEN_SUBSTITUTION.search(text := get_node_text(node))
                and not node.named_child_count
            ):
                self._shell.evaluate_script(
                    f'echo "{text}"'
                )  # such as a pattern, which is not parsed
            return merge_taint(*(self.expand_unsplit(part) for part in node.named_children))
        if quoted:
            return value
        return _SPLIT.join(f"\0{value}\0".split()).replace("\0", "")

    def expand_quoted(self, node: Node) -> str:
        """Expand a double-quoted string or the body of a here-document."""
        source, base = node.text or b"", node.start_byte
        offset, end = (1, len(source) - 1) if node.type == "string" else (0, len(source))
        parts: list[str] = []
        for child in node.named_children:
            if not child.type.endswith("_content"):
                parts += (
                    self._expand_literal(source[offset : child.start_byte - base]),
                    self.expand_unsplit(child),
                )
                offset = child.end_byte - base
        return "".join((*parts, self._expand_literal(source[offset:end])))

    def _expand_literal(self, source: bytes) -> str:
        text = self.expand_backticks(source.decode(errors="replace"))
        return _QUOTED_ESCAPE.sub(r"\1", text) if "\\" in text else text

    def expand_backticks(self, text: str) -> str:
        """The grammar treats backticks as plain text in some contexts where the shell runs them."""
        if "`" not in text:
            return text
        return _BACKTICKS.sub(
            lambda match: self._evaluate_backticks(match[1]) if match[1] else match[0], text
        )

    def _evaluate_backticks(self, script: str) -> str:
        shell = self._shell
        # Prose in a here-document often has backticks, whose content need not parse.
        was_certain, shell.context.is_certain = shell.context.is_certain, False
        shell.depth += 1
        try:
            with shell.enter_subshell():
                return shell.evaluate_script(re.sub(r"\\([`$\\])", r"\1", script)).rstrip("\n")
        finally:
            shell.depth -= 1
            shell.context.is_certain = was_certain

    def _evaluate_substitution(self, node: Node) -> str:
        if (node.text or b"").lstrip().startswith(b"`"):
            return self.expand_backticks(get_node_text(node))
        with self._shell.enter_subshell():
            return self._walk(node).rstrip("\n")

    def _expand_variable(self, node: Node) -> str:
        text = get_node_text(node).lstrip()
        if node.type == "simple_expansion":
            return self._get_variable(text[1:])
        inner = [self.expand_unsplit(part) for part in node.named_children[1:]]
        if (match := _PARAMETER.match(text)) is None:
            name = re.match(r"\$\{(\w+)\[[@*]\]\}", text)
            return self._get_variable(name[1]) if name else merge_taint(*inner)
        value = self._get_variable(match[1])
        has_default = match[2] and "?" not in match[2]
        return "".join(inner) if has_default and value in (UNKNOWN, "") else value

    def _get_variable(self, name: str) -> str:
        shell = self._shell
        if name.startswith("MIZAN_") and name not in shell.variables:
            shell.report("mizan.protected")  # each is a key or the path of a protected file
        if (value := shell.variables.get(name)) is not None:
            shell.context.consume_budget(
                len(value)
            )  # bounds memory if a variable is doubled repeatedly
            return value
        defaults = {"HOME": shell.context.user_home, "PWD": shell.directory, "IFS": " "}
        defaults |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), "/tmp")
        if name.upper() in _SIGNING_KEY_VARIABLES:
            return UNKNOWN + SECRET
        return defaults.get(name, UNKNOWN + SECRET_VARIABLE * bool(_SECRET_NAME.search(name)))


def _expand_braces(word: str, shell: Shell) -> list[str]:
    expanded: list[str] = []
    stack = [word]
    while stack:
        if match := _BRACE_LIST.search(word := stack.pop()):
            prefix, suffix = word[: match.start()], word[match.end() :]
            choices = match[1].split("\ue012")
            shell.context.consume_budget(
                len(match[1]) + len(choices) * (len(prefix + suffix) + _WORD_CHARS)
            )
            stack += (prefix + choice + suffix for choice in reversed(choices))
        else:
            expanded.append(word)
    return expanded
