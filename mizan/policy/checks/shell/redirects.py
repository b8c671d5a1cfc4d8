"""Models a command's input and output redirections."""

from collections.abc import Sequence

from tree_sitter import Node

from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files
from mizan.policy.checks.shell.state import SECRET, Shell
from mizan.policy.checks.shell.words import WordExpander, get_node_text

_SOCKETS = ("/dev/tcp/", "/dev/udp/")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "exec")


class Redirections:
    def __init__(
        self, shell: Shell, expander: WordExpander, redirects: Sequence[Node], stdin: str
    ) -> None:
        self.stdin = stdin
        self.arguments: list[str] = []
        """Command arguments that follow a redirection."""
        self.rest_of_line: list[tuple[Node, bool]] = []
        """Commands after a here-document's start, each with whether it reads from a pipe."""
        self._shell = shell
        self._expander = expander
        self._targets: list[tuple[str, bool, bool]] = []
        for redirect in redirects:
            self._add_redirect(redirect)

    def _add_redirect(self, node: Node) -> None:
        if node.type == "heredoc_redirect":
            self._add_heredoc(node)
            return
        operator = next((child.type for child in node.children if not child.is_named), "")
        operand_nodes = [child for child in node.named_children if child.type != "file_descriptor"]
        words = [word for child in operand_nodes for word in self._expander.expand_fields(child)]
        if not words:
            return
        target, *extra_words = words
        self.arguments += extra_words
        if operator == "<<<":
            self.stdin = self._expander.expand_unsplit(operand_nodes[0]) + "\n"
        elif target.startswith(_SOCKETS):
            self._targets.append((target, True, True))
        elif operator == "<":
            self.stdin = files.check_read(self._shell, [target])
        elif not ("&" in operator and (target.isdigit() or target == "-")):
            descriptor = node.child_by_field_name("descriptor")
            is_output = descriptor is None or descriptor.text == b"1"
            self._targets.append((target, ">>" in operator, is_output))

    def _add_heredoc(self, node: Node) -> None:
        expands = True
        for index, child in enumerate(node.children):
            kind = child.type
            if kind == "heredoc_start":
                expands = not any(quote in get_node_text(child) for quote in "'\"\\")
                self.stdin = ""
            elif kind == "heredoc_body":
                self.stdin = (
                    self._expander.expand_quoted(child) if expands else get_node_text(child)
                )
            elif kind.endswith("_redirect"):
                self._add_redirect(child)
            elif node.field_name_for_child(index) == "argument":
                self.arguments += self._expander.expand_fields(child)
            elif child.is_named and kind not in ("heredoc_end", "file_descriptor"):
                self.rest_of_line.append(
                    (child, kind == "pipeline" and child.children[0].type in ("|", "|&"))
                )

    def route_output(self, output: str, command: Sequence[str] = ()) -> str:
        """Write `output` to the redirection targets, and return what remains for a pipe."""
        shell, pipe_output = self._shell, output
        for target, append, is_output in self._targets:
            if target.startswith(_SOCKETS):
                if command and command[0].rpartition("/")[2] in _SHELLS:
                    shell.report("shell.remote-control")
                elif SECRET in output:
                    shell.report("shell.exfiltration")
            elif target != "/dev/null":
                files.check_write(shell, target, output if is_output else UNKNOWN, append=append)
            pipe_output = "" if is_output else pipe_output
        return pipe_output
