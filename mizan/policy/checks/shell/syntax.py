"""Walks a script's syntax tree, and evaluates each command with its stdin."""

import re
import threading
import time
from collections.abc import Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from mizan.core import limits
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files, redirects
from mizan.policy.checks.shell.state import Shell, merge_taint
from mizan.policy.checks.shell.words import WordExpander, get_node_text

_BASH = Language(tree_sitter_bash.language())
_parsers = threading.local()

_LOOKS_LIKE_WINDOWS = re.compile(r"\b[A-Za-z]:\\|\$env:|^[\s&(]*[A-Z][a-z]+-[A-Z][a-z]+|\biex\b")
_WORD_NODE_TYPES = {
    *("word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "expansion"),
    *("simple_expansion", "command_substitution", "process_substitution", "regex"),
    *("arithmetic_expansion", "translated_string", "extglob_pattern"),
}
_MAX_LOOP_VALUES = 16
_CHUNK_BYTES = 4096
_MAX_OUTPUT_CHARS = 64 * 1024


def evaluate_script(shell: Shell, text: str, stdin: str) -> str:
    if "\0" in text:
        shell.context.report_unparsed("shell.unparsed")
    # A shell drops NULs, and a script saved on Windows is meant to run without carriage returns.
    text = text.replace("\0", "").replace("\r\n", "\n").removeprefix("\ufeff")
    root = _parse_script(text.encode(errors="replace"))
    shell.has_windows_command = False
    # Most scripts are one statement.
    output = _Walker(shell).walk(root.child(0) or root if root.child_count == 1 else root, stdin)
    if shell.has_windows_command or (root.has_error and _LOOKS_LIKE_WINDOWS.search(text)):
        shell.evaluate_script(text, language="windows")
    elif root.has_error:
        shell.context.report_unparsed("shell.unparsed")
    return output


def _parse_script(source: bytes) -> Node:
    if not hasattr(_parsers, "parser"):
        _parsers.parser = Parser(_BASH)
    parser: Parser = _parsers.parser
    if len(source) <= _CHUNK_BYTES:
        return parser.parse(source).root_node
    # Some malformed input takes the parser superlinear time. The parser can be interrupted, except
    # during error recovery in one long pipeline.
    if source.count(b"|") > limits.SHELL_PIPES:
        pipelines = re.split(rb";|&&|(?<![|\s\\])[ \t]*+\n", source)
        if any(pipeline.count(b"|") > limits.SHELL_PIPES for pipeline in pipelines):
            raise InputTooLarge
    deadline = time.thread_time() + limits.SHELL_PARSE_SECONDS * (1 + len(source) / limits.MIB)
    try:
        tree = parser.parse(
            lambda offset, _: source[offset : offset + _CHUNK_BYTES],
            progress_callback=lambda *_: time.thread_time() > deadline,
        )
    except ValueError:
        parser.reset()
        raise InputTooLarge from None
    # Reparse from bytes, reusing the whole tree, so that nodes can return their text.
    return parser.parse(source, tree).root_node


class _Walker:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._expander = WordExpander(shell, self._walk_statements)

    def walk(self, node: Node, stdin: str = "", outer_redirects: Sequence[Node] = ()) -> str:
        """Return the modelled output of `node`. `outer_redirects` follow it in the source."""
        kind = node.type
        if kind == "command":
            return self._walk_command(node, stdin, outer_redirects)
        if kind in ("list", "redirected_statement", "pipeline"):
            return self._walk_chain(node, stdin, outer_redirects)
        if outer_redirects:
            redirections = redirects.Redirections(
                self._shell, self._expander, outer_redirects, stdin
            )
            return self._walk_rest_of_line(
                redirections, redirections.route_output(self.walk(node, redirections.stdin))
            )
        if kind == "variable_assignment":
            self._walk_assignment(node)
        elif kind == "for_statement":
            return self._walk_loop(node, stdin)
        elif kind == "function_definition":
            self._walk_function(node)
        elif kind in _WORD_NODE_TYPES:
            self._expander.expand_unsplit(node)
        elif kind == "subshell":
            with self._shell.enter_subshell():
                return self._walk_statements(node, stdin)
        elif kind.endswith("_redirect"):
            return redirects.Redirections(self._shell, self._expander, [node], "").stdin
        else:
            return self._walk_statements(node, stdin)
        return ""

    def _walk_statements(self, node: Node, stdin: str = "") -> str:
        shell = self._shell
        shell.depth += 1
        try:
            if shell.depth > limits.SHELL_DEPTH:
                raise InputTooLarge
            return _join_outputs([self.walk(child, stdin) for child in node.named_children])
        finally:
            shell.depth -= 1

    def _walk_chain(self, node: Node, stdin: str, outer_redirects: Sequence[Node]) -> str:
        """Use an explicit stack, because a list's left nesting is as deep as the list is long."""
        outputs: list[str] = []
        stack: list[tuple[Node, Sequence[Node], bool]] = [(node, outer_redirects, False)]
        while stack:
            node, outer_redirects, piped = stack.pop()
            kind = node.type
            parts = [part for part in node.named_children if part.type != "comment"]
            if kind == "redirected_statement":
                if (body := node.child_by_field_name("body")) is not None:
                    stack.append((body, [*parts[1:], *outer_redirects], piped))
                else:
                    redirects.Redirections(
                        self._shell, self._expander, [*parts, *outer_redirects], ""
                    ).route_output("")
            elif kind in ("list", "pipeline") and parts:
                # The grammar attaches a redirection to the whole list, but the shell applies it to
                # the last command.
                for index in reversed(range(len(parts))):
                    node_redirects = outer_redirects if index == len(parts) - 1 else ()
                    stack.append(
                        (parts[index], node_redirects, kind == "pipeline" if index else piped)
                    )
            else:
                node_stdin = outputs.pop() if piped and outputs else stdin
                outputs.append(
                    self.walk(node, node_stdin, outer_redirects) if parts or kind != "list" else ""
                )
        return _join_outputs(outputs)

    def _walk_command(self, node: Node, stdin: str, outer_redirects: Sequence[Node]) -> str:
        words: list[str] = []
        node_redirects: list[Node] = []
        end = -3
        for child in node.named_children:
            kind = child.type
            if kind == "variable_assignment":
                self._walk_assignment(child)
            elif kind.endswith("_redirect"):
                node_redirects.append(child)
            elif kind in ("subshell", "ERROR"):
                self.walk(child)
            else:
                fields = self._expander.expand_fields(
                    child.children[0] if kind == "command_name" else child
                )
                if (
                    child.start_byte - end == 2
                    and words
                    and fields
                    and _has_line_continuation(node, end)
                ):
                    words[-1] += fields.pop(0)
                words += fields
                end = child.end_byte
        if not node_redirects and not outer_redirects:
            return self._shell.evaluate_command(words, stdin)
        redirections = redirects.Redirections(
            self._shell, self._expander, [*node_redirects, *outer_redirects], stdin
        )
        output = self._shell.evaluate_command(words + redirections.arguments, redirections.stdin)
        return self._walk_rest_of_line(redirections, redirections.route_output(output, words))

    def _walk_rest_of_line(self, redirections: redirects.Redirections, output: str) -> str:
        """The grammar puts the rest of a line that has a here-document inside its redirection."""
        for node, piped in redirections.rest_of_line:
            output = self.walk(node, output) if piped else output + self.walk(node)
        return output

    def _walk_assignment(self, node: Node) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name is not None:
            self._expander.expand_unsplit(name)
            variables, key = self._shell.variables, get_node_text(name)
            previous = variables.get(key, UNKNOWN) if node.children[1].type == "+=" else ""
            variables[key] = previous + (
                "" if value is None else self._expander.expand_unsplit(value)
            )

    def _walk_loop(self, node: Node, stdin: str) -> str:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if name is None or body is None:
            return self._walk_statements(node, stdin)
        value_nodes = node.children_by_field_name("value")
        values = list(
            dict.fromkeys(
                word for value in value_nodes for word in self._expander.expand_fields(value)
            )
        )
        if not values or len(values) > _MAX_LOOP_VALUES:
            values = [f"{merge_taint(*values)}*", *files.sample_by_risk(self._shell, values)]
        outputs: list[str] = []
        for value in values:
            if outputs:
                self._shell.context.consume_budget(body.end_byte - body.start_byte)
            self._shell.variables[get_node_text(name)] = value
            outputs.append(self.walk(body, stdin))
        return _join_outputs(outputs)

    def _walk_function(self, node: Node) -> None:
        """Evaluate the function body as if the function were called."""
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name is not None and body is not None:
            escaped_name = re.escape(name.text or b"")
            if re.search(
                rb"(?<![\w-])%b\s*[|&]\s*%b(?![\w-])" % (escaped_name, escaped_name),
                body.text or b"",
            ):
                self._shell.report("shell.fork-bomb")
            with self._shell.enter_subshell():
                self.walk(body, UNKNOWN)


def _has_line_continuation(command: Node, end: int) -> bool:
    """The grammar ends a word at a backslash and newline, and the shell does not."""
    offset = end - command.start_byte
    return (command.text or b"")[offset : offset + 2] == b"\\\n"


def _join_outputs(outputs: list[str]) -> str:
    if len(outputs) == 1:
        return outputs[0]
    return "".join(outputs) if sum(map(len, outputs)) < _MAX_OUTPUT_CHARS else merge_taint(*outputs)
