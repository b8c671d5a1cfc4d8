"""The policies and conversations shared by all interfaces."""

import json
import random
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

SCHEMA = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string"},
        "amount": {"type": "number"},
        "city": {"type": "string"},
        "note": {"type": "string"},
    },
}
DESCRIPTION = "Refund an amount on an order."
_WORDS = "the parcel arrived late and damaged so customer asked for money back وصل الطلب متأخرا"


class Load(NamedTuple):
    rules: int = 50
    """A tenth of them are conditions on the tool that is called. 0 is the smallest policy."""
    kilobytes: int = 2
    """In the arguments, and again in the result."""
    log: int = 10_000
    run: int = 10
    """Turns in a conversation."""
    callers: int = 1
    """Parallel tool calls in a turn."""


USUAL = Load()
LOADS = {"smallest": Load(rules=0, kilobytes=0, log=0, run=1), "usual": USUAL} | {
    name: USUAL._replace(**{name: 10 * size}) for name, size in USUAL._asdict().items()
}


class Turn(NamedTuple):
    run_id: str
    is_first: bool
    request: str
    calls: list[dict]
    results: dict[str, str]
    """Keyed by order id."""
    answer: str


class Script:
    """The current turn, which the scripted model and the tool read."""

    turn: Turn


def refund(order_id: str, amount: float, city: str = "", note: str = "") -> str:
    """Refund an amount on an order."""
    return Script.turn.results[order_id]


def build_policy(load: Load) -> dict:
    allow = {"id": "refunds", "tool": "refund", "action": "allow"}
    large = {"tool": "refund", "when": "args.amount > 500", "action": "block"}
    if not load.rules:
        return {"rules": [allow, large]}
    rules = [
        allow
        | {
            "args": {"city": {"type": "string", "x-mtg": {"script": "ar"}}},
            "limit": {"sum": "args.amount", "max": 10**12, "per": "all", "window": "1d"},
            "once": ["order_id"],
            "grants": {"Refunded": "true"},
        },
        {"tool": "refund", "when": '"ReadUntrusted" in facts', "action": "hold"},
        {"tool": "fetch_page", "action": "allow", "grants": {"ReadUntrusted": "true"}},
    ]
    for n in range(len(rules), load.rules):
        tool = f"tool_{n}" if n % 10 else "refund"
        rules.append(large | {"tool": tool, "when": f"args.amount > {500 + n}"})
    return {"rules": rules}


def generate_turns(load: Load) -> Iterator[Turn]:
    rng, words = random.Random(0), _WORDS.split()
    for index in count():
        calls, results = [], {}
        for _ in range(load.callers):
            order, amount = f"A{rng.getrandbits(40):010X}", rng.randrange(100, 40_000) / 100
            calls.append({"order_id": order, "amount": amount})
            if load.rules:
                note = " ".join(rng.choices(words, k=load.kilobytes * 150))
                calls[-1] |= {"city": "الرياض", "note": note}
            items = [
                {"sku": f"S{rng.getrandbits(24):06X}", "price": rng.randrange(9999) / 100}
                for _ in range(load.kilobytes * 28)
            ]
            results[order] = json.dumps({"order_id": order, "refunded": amount, "items": items})
        sentences = (
            f"I refunded ${call['amount']:.2f} on order {call['order_id']}." for call in calls
        )
        yield Turn(
            f"run-{index // load.run}",
            index % load.run == 0,
            f"Please refund {', '.join(results)}.",
            calls,
            results,
            " ".join(sentences) if load.rules else "Done.",
        )
