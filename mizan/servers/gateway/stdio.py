"""Newline-delimited messages over pipes: to a subprocess, and on this process's stdio."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mizan.core import limits
from mizan.servers.gateway.background import BackgroundTasks
from mizan.servers.gateway.messages import (
    INVALID_REQUEST,
    TOO_LARGE,
    BadMessage,
    ConnectionFactory,
    Message,
    Receiver,
    build_unrelayable_error,
    parse,
)

logger = logging.getLogger("mizan")

_INHERITED_ENV = (
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
)
_GRACE_SECONDS = 2
_CHUNK_BYTES = 256 * 1024


class LineDecoder:
    """Splits a byte stream into messages. An oversized one is rejected before it is complete."""

    def __init__(
        self, on_message: Callable[[Message], None], on_error: Callable[[BadMessage, bytes], None]
    ) -> None:
        self._on_message, self._on_error = on_message, on_error
        self._buffer = bytearray()
        self._is_skipping = False

    def feed(self, data: bytes) -> None:
        *complete_lines, remainder = data.split(b"\n")
        for line in complete_lines:
            line, skipped = bytes(self._buffer) + line, self._is_skipping
            self._buffer, self._is_skipping = bytearray(), False
            if not skipped and line.strip():
                try:
                    message = parse(line.removeprefix(b"\xef\xbb\xbf"))
                except BadMessage as error:
                    self._on_error(error, line)
                else:
                    self._on_message(message)
        if not self._is_skipping:
            self._buffer += remainder
        if len(self._buffer) > limits.MESSAGE_BYTES:
            self._buffer, self._is_skipping = bytearray(), True
            self._on_error(BadMessage(INVALID_REQUEST, TOO_LARGE), b"")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None = None

    def __call__(self, receive: Receiver) -> "SubprocessConnection":
        return SubprocessConnection(self, receive)


class SubprocessConnection:
    """The subprocess gets only `_INHERITED_ENV` and `command.env`, so no Mizan key leaks to it."""

    def __init__(self, command: Command, receive: Receiver) -> None:
        self._command, self._receive = command, receive
        self._started: asyncio.Future[asyncio.subprocess.Process | None] = asyncio.Future()
        self._reader_task = asyncio.ensure_future(self._run_process())

    async def _run_process(self) -> None:
        argv, env, cwd = self._command.argv, self._command.env, self._command.cwd
        try:
            child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={name: os.environ[name] for name in _INHERITED_ENV if name in os.environ}
                | dict(env),
                cwd=cwd,
                start_new_session=True,  # lets killpg reach the children of a launcher such as npx
            )
        except (OSError, ValueError) as error:
            logger.error("The server %r cannot be started: %s", argv[0], error)
            self._started.set_result(None)
        else:
            self._started.set_result(child)
            decoder = LineDecoder(self._receive, self._handle_bad_message)
            orphan_task = asyncio.ensure_future(self._kill_orphans(child))
            while child.stdout and (data := await child.stdout.read(_CHUNK_BYTES)):
                decoder.feed(data)
            orphan_task.cancel()
        self._receive(None)

    async def _kill_orphans(self, child: asyncio.subprocess.Process) -> None:
        # Orphans keep the pipe open, and `child.wait` does not return until it closes.
        while child.returncode is None:
            await asyncio.sleep(0.5)
        self._signal_group(signal.SIGKILL)

    def _handle_bad_message(self, error: BadMessage, line: bytes) -> None:
        logger.warning("The server wrote what is not a message: %s", error)
        if str(error) == TOO_LARGE:  # the request that it answers cannot be identified
            self._signal_group(signal.SIGKILL)
        elif (error_response := build_unrelayable_error(line, error)) is not None:
            self._receive(error_response)

    def _signal_group(self, signal_number: int) -> None:
        if child := self._started.result():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal_number)

    async def send(self, message: Message) -> None:
        if (child := await self._started) and child.stdin and not child.stdin.is_closing():
            child.stdin.write(message.raw + b"\n")
            with suppress(ConnectionError):
                await child.stdin.drain()

    async def close(self) -> None:
        if (child := await self._started) and child.stdin:
            child.stdin.close()
            for signal_number in (signal.SIGTERM, signal.SIGKILL):
                if (await asyncio.wait([self._reader_task], timeout=_GRACE_SECONDS))[0]:
                    break
                self._signal_group(signal_number)
            with suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), _GRACE_SECONDS)
            if child.returncode is None:
                self._signal_group(signal.SIGKILL)
                await child.wait()


async def serve_stdio(connect: ConnectionFactory) -> int:
    """Serve over stdio. Return 0 when the client disconnects, or 1 when the server does."""
    loop, stdout = asyncio.get_running_loop(), sys.stdout.buffer
    exit_status: asyncio.Future[int] = loop.create_future()
    send_tasks = BackgroundTasks()

    def set_exit_status(status: int) -> None:
        if not exit_status.done():
            exit_status.set_result(status)

    def write_message(message: Message | None) -> None:
        if message is None:
            return set_exit_status(1)
        try:
            stdout.write(message.raw + b"\n")
            stdout.flush()
        except OSError:
            set_exit_status(0)
        return None

    def forward_message(message: Message) -> None:
        send_tasks.start(connection.send(message))

    connection, decoder = (
        connect(write_message),
        LineDecoder(forward_message, lambda error, _: write_message(error.response)),
    )

    def read_stdin() -> None:
        # Runs in a thread because stdin may be a regular file, which an event loop cannot poll.
        with suppress(RuntimeError, OSError):
            while data := os.read(0, _CHUNK_BYTES):
                loop.call_soon_threadsafe(decoder.feed, data)
            loop.call_soon_threadsafe(decoder.feed, b"\n")
            loop.call_soon_threadsafe(set_exit_status, 0)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, set_exit_status, 0)
    threading.Thread(target=read_stdin, daemon=True).start()
    status = await exit_status
    if send_tasks:
        await asyncio.wait(send_tasks, timeout=_GRACE_SECONDS)
    await connection.close()
    return status
