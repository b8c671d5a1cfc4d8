"""Runs the fenced blocks of a manual page in order, in the working directory."""

import json
import os
import re
import socket
import subprocess
import threading
import tomllib
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from mizan import Guard
from tests.helpers import output_of
from tests.servers.gateway.clients import build_rpc_request

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^( *)(`{3,}|~{3,}) *(\S*) *(.*)\n((?s:.*?))^ *\2", re.MULTILINE)
LONG_RUNNING = re.compile(r"mizan (serve|proxy|gateway|mcp|watch|log .*--follow)\b")
# Only these commands are run, so that a new line in a page cannot modify this machine unnoticed.
RUNNABLE = re.compile(r"(mizan|python|post|hermes|openclaw|createuser|createdb|export)\b|[A-Z_]+=")
INITIALIZE = json.dumps(
    build_rpc_request(1, "initialize", protocolVersion="2025-11-25", capabilities={})
)


class Block(NamedTuple):
    language: str
    file: str
    """The file name after the language, if the reader must save the block."""
    text: str


def parse_page_blocks(name):
    return [Block(*groups[2:]) for groups in FENCE.findall(PAGES[name].read_text())]


def list_page_programs(name):
    """Return the programs of a page whose blocks are all Python."""
    assert {block.language for block in parse_page_blocks(name)} == {"python"}
    return [block.text for block in parse_page_blocks(name)]


def has_extra(match):
    return (
        match[1]
        in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    )


# Patterns of lines that are not run, each with the reason and a substitute check.
NOT_RUN = {
    # They download packages. integrations_tests/test_install.py installs by path and by git URL.
    r"(?:pip install|uv add) .*?\[(\w+)\]": has_extra,
    # It needs root. CI installs the same package.
    r"sudo apt install (\S+)": lambda match: match[1] in (ROOT / ".ci/run").read_text(),
    # These build environments, and one of them would run this test again.
    r"make ([\w-]+)": lambda match: f"\n{match[1]}:" in (ROOT / "Makefile").read_text(),
    # These take minutes, or need corpora that are not in the project.
    r"python -m ((?:benchmarks|training)\S*)": lambda match: find_spec(match[1]),
}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def assert_output_contains(output, expected):
    """Assert that `output` contains `expected`, ignoring whitespace. `…` matches any text."""
    pattern = ".*".join(map(re.escape, "".join(expected.split()).split("…")))
    assert re.search(pattern, "".join(output.split())), f"{expected}\nis not in\n{output}"


class PageRunner:
    def __init__(self):
        self.substitutions = {}
        """Maps text in a shell line, such as a placeholder or a URL, to its replacement."""
        self.checks = {}
        """Maps a pattern for a page-specific block to a function that checks its text."""
        self.program = self.output = ""
        self._port = find_free_port()
        self._servers = ExitStack()

    def run_blocks(self, blocks):
        for language, _, text in blocks:
            custom_check = next(
                (check for pattern, check in self.checks.items() if re.match(pattern, text)), None
            )
            if custom_check:
                custom_check(text)
            elif language in ("python", "py"):
                self.program += text
            elif language == "yaml":
                Path("snippet.yaml").write_text(text)
                Guard("snippet.yaml")
            elif language in ("sh", "console"):
                self._run_program()
                self.run_shell(text, has_prompts=language == "console")
            elif language == "text":
                self._run_program()
                assert_output_contains(self.output, text)
            else:
                raise AssertionError(f"nothing checks this {language!r} block:\n{text}")
        self._run_program()

    def _run_program(self):
        if self.program:
            self.output, self.program = output_of(self.program), ""

    def run_shell(self, text, *, has_prompts=False):
        self.output = ""
        with _start_bash() as run, self._servers:
            for line in filter(None, text.splitlines()):
                if has_prompts and not line.startswith("$ "):
                    assert_output_contains(self.output, line)
                else:
                    self._run_line(line.removeprefix("$ ").partition("  #")[0].strip(), run)

    def _run_line(self, line, run):
        for pattern, check in NOT_RUN.items():
            if match := re.match(pattern, line):
                assert check(match), line
                return
        for text, replacement in self.substitutions.items():
            line = line.replace(text, replacement)
        line = re.sub(
            r"(\w+_)…", lambda match: re.findall(rf"{match[1]}\w+", self.output)[-1], line
        )
        line = re.sub(r"\b(8080|8081|8470|8471)\b", self._port, line)
        assert RUNNABLE.match(line), f"nothing checks this line: {line}"
        external_url = re.search(r"://(?!([^/ ]*@)?(127\.0\.0\.1|localhost)\b)", line)
        assert not external_url or line.startswith("mizan serve"), (
            f"an external URL needs a substitution: {line}"
        )
        if LONG_RUNNING.match(line):
            self._servers.close()
            line = line.removesuffix(" &").replace("0.0.0.0", "127.0.0.1")
            if re.match("mizan (serve|proxy)", line):
                line += f" --port {self._port}"
            self._servers.enter_context(start_command(line))
        else:
            self.output += run(line)


@contextmanager
def _start_bash():
    """Yield a function that runs a line, asserts that it succeeds, and returns its output."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # With no terminal, a prompt reads standard input.
    with subprocess.Popen(["bash"], start_new_session=True, **pipes) as bash:

        def run(line):
            print(f"{{ {line}\n}} </dev/null >.printed 2>&1; echo $?", file=bash.stdin, flush=True)
            status, output = bash.stdout.readline(), Path(".printed").read_text()
            assert status == "0\n", f"{line}\n{output}"
            return output

        yield run


@contextmanager
def start_command(line):
    """Start a long-running command, and wait until it prints a URL, a reply or a receipt id."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash", "-c", f"exec {line}"], text=True, **pipes) as process:
        timer = threading.Timer(60, process.kill)
        timer.start()
        try:
            print(INITIALIZE, file=process.stdin, flush=True)
            output = ""
            while not re.search(r'^(?!mizan:|Error).*(https?://|"result"|rcpt_)', output, re.M):
                output += (output_line := process.stdout.readline())
                assert output_line, f"{line}\n{output}"
            yield
        finally:
            process.terminate()
            process.communicate()
            timer.cancel()


def prepend_to_path(monkeypatch, directory):
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
