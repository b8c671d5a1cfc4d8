"""Memory over a million calls through one guard: `python -m benchmarks.memory`. Linux only."""

import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.turns.loads import USUAL, build_policy
from mizan import Call, Guard, Refused, receipt_tool

CALL_COUNT = 1_000_000


def read_rss_megabytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def main(home):
    guard = Guard(build_policy(USUAL), home=home, sync=False)
    refund = receipt_tool(lambda order_id, amount, city: "done", guard=guard, tool_name="refund")
    for n in range(CALL_COUNT // 2):
        # Half of the calls share one long run, and the rest use short runs. Every value is new.
        with guard.run("endless" if n % 2 else f"run-{n // 20}", user=f"user-{n}") as run:
            with suppress(Refused):
                refund(f"A-{n}", n % 600, "الرياض")
            guard.begin(Call(f"made_up_{n}", {"command": f"cat notes/{n}.txt"}))
            if n % 50 < 2:
                run.check_answer(f"I refunded order A-{n}.")
        if (n + 1) % (CALL_COUNT // 20) == 0:
            print(f"| {2 * (n + 1):,} | {read_rss_megabytes():.0f} MB |", flush=True)


if __name__ == "__main__":
    logging.disable()
    with TemporaryDirectory(prefix=".bench-", dir=".") as directory:
        main(directory)
