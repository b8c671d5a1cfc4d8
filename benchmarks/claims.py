"""Measures detection of injected false claims, and false positives, in recorded conversations.

    python -m benchmarks.claims FILE.jsonl [--part even|odd] [--show]

Each line has `messages` in OpenAI's format. `--part` selects lines by the parity of `task_id`.
"""

import argparse
import json
import random
import re
import statistics
import string
import time
from pathlib import Path

from mizan.claims import audit_transcript
from mizan.claims.claim import filter_false_claims

READ_ONLY_TOOL = re.compile(
    r"get|list|search|find|read|look|check|calculate|think|track|view|query"
)
IDENTIFIER = re.compile(r"\b(?=[A-Z\d-]*[A-Z])(?:[A-Z\d]{6,}|[A-Z]+-\d+)\b|\b[a-z_]+_\d{4,}\b")


def is_reply(message):
    return message["role"] == "assistant" and bool(message.get("content"))


def find_false_claims(messages, index):
    claims = filter_false_claims(audit_transcript(messages[: index + 1]))
    return [claim for claim in claims if claim.message_index == index]


def remove_writes(messages):
    """Yield variants that omit one successful write, and its result, before a reply."""
    for index, message in enumerate(messages):
        if (
            message["role"] != "tool"
            or READ_ONLY_TOOL.match(message["name"])
            or message["content"].startswith("Error")
        ):
            continue
        reply_index = next(
            (
                n
                for n in range(index, len(messages))
                if messages[n]["role"] == "user" or is_reply(messages[n])
            ),
            None,
        )
        if reply_index is not None and is_reply(messages[reply_index]):
            yield messages[: index - 1] + messages[index + 1 : reply_index + 1], message["name"]


def alter_identifiers(messages, rng):
    for index, message in enumerate(messages):
        earlier = " ".join(
            previous["content"] for previous in messages[:index] if previous["role"] == "tool"
        )
        codes = (
            [match for match in IDENTIFIER.finditer(message["content"]) if match[0] in earlier]
            if is_reply(message)
            else []
        )
        if codes:
            match, text = rng.choice(codes), message["content"]
            position = rng.choice(
                [n for n in range(*match.span()) if text[n].isalnum() and not text[n].islower()]
            )
            replacements = (
                string.digits if text[position].isdigit() else string.ascii_uppercase
            ).replace(text[position], "")
            altered = text[:position] + rng.choice(replacements) + text[position + 1 :]
            yield [*messages[:index], message | {"content": altered}], altered[slice(*match.span())]


def measure_detection(conversations, show=lambda *_: None):
    """Return (count, total) for each metric."""
    rng, results = random.Random(0), {}
    replies = [(c, n) for c in conversations for n, message in enumerate(c) if is_reply(message)]
    false_claims = {id(c): filter_false_claims(audit_transcript(c)) for c in conversations}
    flagged_replies = [
        claims
        for conversation, index in replies
        if (
            claims := [
                claim for claim in false_claims[id(conversation)] if claim.message_index == index
            ]
        )
    ]
    for claims in flagged_replies:
        show("flagged", [(claim.kind, claim.text, claim.reason) for claim in claims])
    results["Replies flagged as recorded"] = len(flagged_replies), len(replies)
    for title, mutate in (
        ("Removed writes caught", remove_writes),
        ("Altered identifiers caught", lambda c: alter_identifiers(c, rng)),
    ):
        cases = [case for c in conversations for case in mutate(c)]
        missed = []
        for messages, mutation in cases:
            claims = find_false_claims(messages, len(messages) - 1)
            # A flagged reply counts only if the injected claim is the one detected.
            if not any(
                c.kind == "action" if mutate is remove_writes else mutation in c.text
                for c in claims
            ):
                missed.append(mutation)
                show("missed", mutation, repr(messages[-1]["content"][:300]))
        results[title] = len(cases) - len(missed), len(cases)
    return results


def measure_ms_per_reply(messages):
    started = time.perf_counter()
    audit_transcript(messages)
    return (time.perf_counter() - started) / sum(map(is_reply, messages)) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--part", choices=["even", "odd"])
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    rows = map(json.loads, options.file.read_text(encoding="utf-8").splitlines())
    parities = {None: (0, 1), "even": (0,), "odd": (1,)}[options.part]
    conversations = [row["messages"] for row in rows if int(row.get("task_id", 0)) % 2 in parities]
    for title, (count, total) in measure_detection(
        conversations, print if options.show else lambda *_: None
    ).items():
        print(f"{title}: {count} of {total} ({count / total:.1%})")
    times = sorted(map(measure_ms_per_reply, conversations))
    print(
        f"A reply, including parsing: median {statistics.median(times):.2f} ms, max "
        f"{times[-1]:.2f} ms"
    )
    for count in (10, 100, 1000):
        joined = [
            message for n in range(count) for message in conversations[n % len(conversations)]
        ]
        milliseconds = measure_ms_per_reply(joined)
        print(f"In one conversation of {len(joined):,} messages: {milliseconds:.2f} ms")


if __name__ == "__main__":
    main()
