"""Writes the files that later versions must open: `python -m tests.store.fixture`.

Run it once for each new store format, and commit the directory. The keys are for tests.
"""

import lzma
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from mizan import Call, Guard, chain_sink
from mizan.cli import main
from mizan.store.schema import FORMAT_VERSION
from tests.helpers import call, output_of, record

SECRET = "a secret for tests only"
POLICY = {
    "default": "allow",
    "rules": [
        {
            "id": "pay",
            "tool": "pay",
            "action": "allow",
            "once": ["order"],
            "limit": {"sum": "args.amount", "max": 100, "per": "all"},
        },
        {"tool": "wire", "action": "hold"},
        {"tool": "ship", "action": "allow", "requires": "Paid"},
    ],
}
_CRASH_SCRIPT = """
import os
from mizan import Call, Guard
attempt = Guard({"default": "allow"}).begin(Call("slow", {}, run_id="chat", user="u-1"))
os._exit(0)
"""


def _write_fixture():
    guard = Guard(POLICY, clock=lambda: 0)
    with guard.run("chat", user="u-1", facts=["Paid"]):
        record(guard, "pay", {"order": "طلب-١", "amount": 60}, "تم")
        guard.approvals.approve(call(guard, "wire", {"to": "x"}).decision.approval_id, by="ops")
    with guard.run("long", user="u-2") as run:
        for n in range(260):  # past one tile of the index
            record(guard, "search", {"n": n}, f"REF-{n:05}")
        run.check_answer("I found REF-00007.", agent="desk")
    guard.erase(record(guard, "search", {"private": True})["receipt_id"])
    guard.pipeline.key_values.put("greeting", "مرحبا")
    guard.begin(Call("remote", {"n": 1}, "call-1", run_id="leased", lease=100 * 365 * 86400))
    sink_guard = Guard(POLICY, secret=SECRET, sink=chain_sink(".mizan/hmac.jsonl"))
    for n in range(3):
        record(sink_guard, "search", {"n": n})
    for command in (
        "keys rotate",
        "keys rotate --data-key",
        "checkpoint --out .mizan/checkpoint.txt",
        "disclose 0 --out .mizan/disclosure.json",
        "export --out .mizan/log.jsonl",
        "keys export --out .mizan/trusted.json",
    ):
        assert main(command.split()) == 0
    record(guard, "search", {"n": "after"}, "rotated")
    output_of(_CRASH_SCRIPT)
    sink_guard.close()
    guard.close()  # closing the last connection checkpoints the WAL


if __name__ == "__main__":
    output_directory = Path(__file__).absolute().parent / f"format-{FORMAT_VERSION}"
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        _write_fixture()
        output_directory.mkdir()
        for path in Path(".mizan").iterdir():
            if path.name in ("receipts.db", "log.jsonl"):
                (output_directory / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
            elif path.suffix in (".json", ".jsonl", ".txt") and "signing" not in path.name:
                shutil.copy(path, output_directory)
