"""Run recorded airline conversations through mizan.yaml, and count what it would have refused.

    python examples/airline/replay.py DATA_DIRECTORY [--list]

DATA_DIRECTORY holds traces.jsonl, with one conversation per line: `id`, OpenAI-style `messages`
and, optionally, the task's `reward` and `expected_actions`. The documented figures are for
recordings from sierra-research/tau-bench (MIT), which are not part of this project.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mizan import Call, Decision
from mizan.core.terminal import escape_controls
from mizan.policy import Policy
from mizan.tooling.authoring.engine import Simulation
from mizan.tooling.authoring.loading import open_policy

Json = dict[str, Any]


class Judged(NamedTuple):
    call: Call
    decision: Decision
    failed: bool
    """The airline's own API refused it."""
    expected: bool
    """The task's reference solution makes this very call."""


def calls_in(messages: list[Json]) -> Iterator[tuple[Json, str | None]]:
    """Each call with its result. Ids repeat, so a result is looked for only in the same turn."""
    for index, message in enumerate(messages):
        answers: dict[str, list[str]] = {}
        while (index := index + 1) < len(messages) and messages[index]["role"] == "tool":
            answer = messages[index]
            answers.setdefault(answer["tool_call_id"], []).append(answer["content"])
        for call in message.get("tool_calls") or ():
            results = answers.get(call["id"])
            yield call["function"], results.pop(0) if results else None


def judge(conversation: Json, policy: Policy) -> Iterator[Judged]:
    expected = [(a["name"], a["kwargs"]) for a in conversation.get("expected_actions", ())]
    # Each recording began with a fresh airline, so each gets a fresh store.
    with Simulation(policy) as simulation:
        for function, result in calls_in(conversation["messages"]):
            call = Call(function["name"], json.loads(function["arguments"]), run_id="recording")
            attempt = simulation.begin(call)
            failed = result is not None and result.startswith("Error")
            attempt.finish(result, "unknown" if result is None else "error" if failed else "ok")
            yield Judged(call, attempt.decision, failed, (call.tool, call.args) in expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--list", action="store_true", help="print each refused call")
    options = parser.parse_args()
    path = options.folder / "traces.jsonl"
    if not path.is_file():
        sys.exit(f"{path}: there is no such file")
    # In shadow mode, since the refused calls did run and the conversation went on from there.
    policy = open_policy(Path(__file__).with_name("mizan.yaml")).compile_in_mode("shadow")
    totals: Counter[str] = Counter()
    rows: dict[tuple[str, str], Counter[str]] = {}
    reasons: dict[tuple[str, str], set[str]] = {}
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                conversation = json.loads(line)
                judged = list(judge(conversation, policy))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                sys.exit(escape_controls(f"{path}:{number}: not a conversation: {error!r}"))
            refused = [one for one in judged if one.decision.would]
            solved, stopped = int(conversation.get("reward") == 1), int(bool(refused))
            totals.update(conversations=1, calls=len(judged), refused=len(refused), solved=solved)
            totals.update(stopped=stopped, solved_stopped=solved * stopped)
            for call, decision, failed, expected in refused:
                key = decision.rule_id or "default", str(decision.would)
                row = rows.setdefault(key, Counter())
                row.update(calls=1, failed=int(failed), expected=int(expected))
                reasons.setdefault(key, set()).add(decision.reason.partition("this call. ")[2])
                if options.list:
                    print(escape_controls(f"{conversation.get('id')} {' '.join(key)} {call.tool}"))
    report(totals, rows, reasons)


def report(
    totals: Counter[str],
    rows: dict[tuple[str, str], Counter[str]],
    reasons: dict[tuple[str, str], set[str]],
) -> None:
    print(
        "{refused} of {calls} calls would have been refused, in {stopped} of {conversations} "
        "conversations, and in {solved_stopped} of the {solved} that solved their task.".format_map(
            totals
        )
    )
    for key, row in sorted(rows.items(), key=lambda item: -item[1]["calls"]):
        print(
            f"\n{key[0]}: {key[1]} {row['calls']} "
            f"({row['failed']} failed anyway, {row['expected']} in the reference solution)"
        )
        for reason in sorted(reasons[key]):
            print(f"    {escape_controls(reason)}")


if __name__ == "__main__":
    main()
