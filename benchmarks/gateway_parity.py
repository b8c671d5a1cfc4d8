"""Compares the reference MCP servers' responses through the gateway with their direct responses.

    python -m benchmarks.gateway_parity NODE_BIN [--conformance]

NODE_BIN has `mcp-server-everything`, `mcp-server-filesystem` and `conformance`, from the
@modelcontextprotocol packages. The client is whichever Python SDK is installed.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

GATEWAY = [str(Path(sys.executable).with_name("mizan")), "gateway", "--no-sync"]
TIME_OF_DAY = re.compile(r"\d+:\d\d:\d\d")
EVERYTHING_CALLS = [
    ("echo", {"message": "مرحبا"}),
    ("get-sum", {"a": 1.5, "b": 2}),
    ("get-tiny-image", {}),
    ("get-annotated-message", {"messageType": "error"}),
    ("get-resource-links", {"count": 2}),
    ("get-structured-content", {"location": "Chicago"}),
    ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
    ("no-such-tool", {}),
]


def build_file_calls(directory):
    note = str(directory / "ملاحظة.txt")
    return [
        ("write_file", {"path": note, "content": "one\ntwo\n"}),
        ("edit_file", {"path": note, "edits": [{"oldText": "two", "newText": "three"}]}),
        ("read_text_file", {"path": note}),
        ("read_text_file", {"path": str(directory / "missing")}),
        ("list_directory", {"path": str(directory)}),
        ("directory_tree", {"path": str(directory)}),
        ("list_allowed_directories", {}),
    ]


async def collect_responses(transport, calls):
    responses = {}

    async def record_response(name, request):
        try:
            responses[name] = TIME_OF_DAY.sub("", (await request).model_dump_json())
        except Exception as error:
            responses[name] = str(error)

    async def on_progress(*values):
        responses[f"progress {values[0]}"] = values

    async with transport as streams, ClientSession(*streams[:2]) as session:
        for method in ("initialize", "list_tools", "list_prompts", "list_resources"):
            await record_response(method, getattr(session, method)())
        await record_response("templates", session.list_resource_templates())
        await record_response("prompt", session.get_prompt("args-prompt", {"city": "الرياض"}))
        await record_response("resource", session.read_resource("demo://resource/dynamic/text/1"))
        for index, (name, args) in enumerate(calls):
            await record_response(
                f"{index} {name}", session.call_tool(name, args, progress_callback=on_progress)
            )
    return responses


def connect_stdio(command):
    return stdio_client(
        StdioServerParameters(command=command[0], args=command[1:]), subprocess.DEVNULL
    )


@contextmanager
def start_server(command):
    """Run `command`, passing a free port in PORT and in each `{port}` argument. Yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [word.replace("{port}", str(port)) for word in command]
    with subprocess.Popen(
        command, env=os.environ | {"PORT": str(port)}, **output_options
    ) as process:
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.terminate()


def count_differences(title, direct, proxied):
    differing = [name for name in direct | proxied if direct.get(name) != proxied.get(name)]
    print(f"{title}: {len(direct)} answers, {len(differing)} differ")
    for name in differing:
        print(f"  {name}\n    {direct.get(name)!s:.300}\n    {proxied.get(name)!s:.300}")
    return len(differing)


def compare_with_sdk(node_bin):
    (directory := Path("files").absolute()).mkdir()
    everything, failure_count = [str(node_bin / "mcp-server-everything")], 0
    filesystem = [str(node_bin / "mcp-server-filesystem"), str(directory)]
    for command, calls in (
        (everything, EVERYTHING_CALLS),
        (filesystem, build_file_calls(directory)),
    ):
        title = f"SDK {version('mcp')}, {Path(command[0]).name}"
        direct = asyncio.run(collect_responses(connect_stdio(command), calls))
        proxied = asyncio.run(collect_responses(connect_stdio([*GATEWAY, "--", *command]), calls))
        failure_count += count_differences(f"{title}, stdio", direct, proxied)
        with start_server([*GATEWAY, "--port", "{port}", "--", *command]) as url:
            proxied = asyncio.run(collect_responses(streamable_http_client(url), calls))
        failure_count += count_differences(f"{title}, HTTP", direct, proxied)
    return failure_count


def run_conformance(node_bin, url, directory):
    command = [node_bin / "conformance", "server", "--url", url, "--suite", "all", "-o", directory]
    subprocess.run(command, capture_output=True, check=False, timeout=300)
    return {
        check["id"]
        for path in Path(directory).rglob("checks.json")
        for check in json.loads(path.read_text())
        if check["status"] == "SUCCESS"
    }


def compare_with_conformance(node_bin):
    everything, failure_count = str(node_bin / "mcp-server-everything"), 0
    with start_server([everything, "streamableHttp"]) as url:
        direct = run_conformance(node_bin, url, "direct")
        for name, server in (("HTTP", ["--url", url]), ("stdio", ["--", everything])):
            with start_server([*GATEWAY, "--port", "{port}", *server]) as gateway_url:
                proxied = run_conformance(node_bin, gateway_url, name)
            print(
                f"Conformance, {name} behind: {len(direct)} pass directly, {len(proxied)} through"
            )
            print("  lost:", *sorted(direct - proxied) or ["none"])
            failure_count += len(direct - proxied) + (not direct)
    return failure_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node_bin", type=lambda text: Path(text).absolute())
    parser.add_argument("--conformance", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as temp_directory, chdir(temp_directory):
        os.environ["HOME"] = temp_directory
        Path("mizan.yaml").write_text("default: allow")
        sys.exit(
            bool(
                (compare_with_conformance if options.conformance else compare_with_sdk)(
                    options.node_bin
                )
            )
        )
