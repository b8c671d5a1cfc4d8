"""Time and peak memory of `mizan import`, as a whole process, on generated transcripts.

python -m benchmarks.importing [--megabytes 25 100] [--layouts claude hermes]
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

_START = 1_767_225_600


class Turn(NamedTuple):
    turn_index: int
    args: dict[str, str]
    result: str
    answer: str | None


def _generate_turns(size: int, lines: int = 80) -> Iterator[Turn]:
    """Each result line has unique tokens, which is the worst case for the evidence index."""
    rng = random.Random(0)
    for turn_index in count():
        result_lines = (
            f"order {rng.getrandbits(32):08x} was shipped for {rng.randrange(10**5) / 100} dollars"
            for _ in range(rng.randrange(lines // 2, lines * 3 // 2))
        )
        result = "\n".join(result_lines)
        answer = f"I cancelled order A{turn_index:06} on 2026-01-05. It cost ${result.split()[5]}."
        yield Turn(
            turn_index,
            {"order_id": f"A{turn_index:06}"},
            result,
            None if turn_index % 5 else answer,
        )
        if (size := size - len(result) - 500) < 0:
            return


def _write_claude(root: Path, size: int, *, per_file: int = sys.maxsize, lines: int = 80) -> None:
    for turn_index, args, result, answer in _generate_turns(size, lines):
        call = {"type": "tool_use", "id": f"t{turn_index}", "name": "cancel_order", "input": args}
        tool_result = {"type": "tool_result", "tool_use_id": f"t{turn_index}", "content": result}
        steps: list[tuple[str, Any]] = [("assistant", [call]), ("user", [tool_result])]
        with (root / f"s{turn_index // per_file}.jsonl").open("a") as file:
            for role, content in steps + [("assistant", answer)] * bool(answer):
                message = {"id": f"m{turn_index}", "role": role, "content": content}
                entry = {"type": role, "timestamp": "2026-01-01T00:00:00Z", "message": message}
                print(json.dumps(entry), file=file)


def _write_hermes(root: Path, size: int) -> None:
    with closing(sqlite3.connect(root / "state.db")) as db, db:
        db.execute("CREATE TABLE sessions (id, parent_session_id, model)")
        db.execute(
            "CREATE TABLE messages (id INTEGER PRIMARY KEY, "
            "session_id, role, content, tool_call_id, tool_calls, timestamp)"
        )
        for turn_index, args, result, answer in _generate_turns(size):
            function = {"name": "cancel_order", "arguments": json.dumps(args)}
            calls = json.dumps([{"id": f"t{turn_index}", "function": function}])
            rows = [("assistant", None, None, calls), ("tool", result, f"t{turn_index}", None)]
            for row in rows + [("assistant", answer, None, None)] * bool(answer):
                insert = "INSERT INTO messages VALUES (NULL, 's', ?, ?, ?, ?, ?)"
                db.execute(insert, (*row, _START + turn_index))


def _write_openclaw(root: Path, size: int) -> None:
    with closing(sqlite3.connect(root / "openclaw-agent.sqlite")) as db, db:
        db.execute(
            "CREATE TABLE transcript_events (session_id, seq INTEGER PRIMARY KEY, event_json)"
        )
        for turn_index, args, result, answer in _generate_turns(size):
            call = {
                "type": "toolCall",
                "id": f"t{turn_index}",
                "name": "cancel_order",
                "arguments": args,
            }
            steps: list[tuple[str, Any]] = [("assistant", [call]), ("toolResult", result)]
            for role, content in steps + [("assistant", answer)] * bool(answer):
                message = {"role": role, "content": content, "toolCallId": f"t{turn_index}"}
                entry = {"type": "message", "message": message | {"timestamp": _START * 1000}}
                db.execute(
                    "INSERT INTO transcript_events VALUES ('s', NULL, ?)", (json.dumps(entry),)
                )


LAYOUTS: dict[str, Callable[[Path, int], None]] = {
    "claude": _write_claude,
    "claude-many-files": partial(_write_claude, per_file=20),
    "claude-small-results": partial(_write_claude, lines=4),
    "claude-huge-results": partial(_write_claude, lines=200_000),
    "hermes": _write_hermes,
    "openclaw": _write_openclaw,
}


def _measure_import(host: str, root: Path) -> str:
    arguments = ["import", host, "source", "--home", "home", "--json"]
    # Linux counts a parent's memory into its child's peak, so the child reads its own.
    program = (
        "import sys; from mizan.cli import main; main(sys.argv[1:]); "
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    start, before = time.perf_counter(), os.times()
    report, peak = subprocess.check_output(
        [sys.executable, "-c", program, *arguments], cwd=root, env={"HOME": str(root)}, text=True
    ).splitlines()
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    stats = json.loads(report)[host]
    assert not stats["not_understood"], stats
    return (
        f"{stats['calls'] + stats['answers']:7,} receipts {seconds:6.1f} s "
        f"({cpu:.1f} s of CPU) {int(peak) * 1024 / 1e6:4.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[25, 100])
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    options = parser.parse_args()
    for layout in options.layouts:
        for megabytes in options.megabytes:
            with tempfile.TemporaryDirectory() as directory:
                (source := Path(directory, "source")).mkdir()
                LAYOUTS[layout](source, megabytes * 10**6)
                size = sum(path.stat().st_size for path in source.iterdir()) / 1e6
                summary = _measure_import(layout.partition("-")[0], Path(directory))
                print(f"{layout:21} {size:4.0f} MB: {summary}", flush=True)


if __name__ == "__main__":
    main()
