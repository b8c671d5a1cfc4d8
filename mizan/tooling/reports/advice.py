"""Derives recommended prompt, policy and tool changes from the patterns in a log."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from mizan.core.formatting import format_count
from mizan.tooling.reports.patterns import Occurrences, Patterns, rank_by_count

_MIN_OCCURRENCES = 3
_MIN_APPROVALS = 10
_PROMPT_ADVICE_BY_CLAIM_KIND = {
    "identifier": (
        "Copy every id and code from a tool result, character for character. Never make one up."
    ),
    "amount": "Give only amounts that a tool returned. If you add them up, show the parts.",
    "date": "Give only dates that a tool returned or the user gave.",
    "address": "Give only addresses and links that a tool returned or the user gave.",
    "quote": "Never write a tool's output yourself. Call the tool, and wait for its result.",
    "result": "Report each result exactly as the tool returned it.",
}


class Advice(NamedTuple):
    where: Literal["prompt", "policy", "tool"]
    change: str
    because: str
    receipts: list[str]


def derive_advice(patterns: Patterns) -> list[Advice]:
    """Return each distinct recommendation once, with its strongest evidence."""
    by_change: dict[str, Advice] = {}
    for advice in (*_generate_claim_advice(patterns), *_generate_call_advice(patterns)):
        by_change.setdefault(advice.change, advice)
    return list(by_change.values())


def _build_advice(
    target: Literal["prompt", "policy", "tool"],
    change: str,
    occurrences: Occurrences,
    noun: str,
    predicate: str,
) -> Advice:
    return Advice(
        target,
        change,
        f"{format_count(occurrences.count, noun)} {predicate}.",
        occurrences.receipts,
    )


def _generate_claim_advice(patterns: Patterns) -> Iterator[Advice]:
    for (tool, kind, _), occurrences in rank_by_count(patterns.misreported):
        if kind != "action":
            yield _build_advice(
                "prompt",
                _PROMPT_ADVICE_BY_CLAIM_KIND[kind],
                occurrences,
                kind,
                "did not match the record",
            )
        elif tool.startswith("(no call"):
            change = (
                "Say that something is done only after its tool has returned success in "
                "this conversation."
            )
            yield _build_advice("prompt", change, occurrences, "claim", f"had no support {tool}")
        else:
            change = f"Report what `{tool}` really did. If it fails or is refused, say so."
            yield _build_advice(
                "prompt", change, occurrences, "claim", f"disagreed with the call to `{tool}`"
            )
    if patterns.delivered_false_answers.count:
        yield _build_advice(
            "policy",
            "claims: {action: retry}",
            patterns.delivered_false_answers,
            "answer",
            "with a false claim reached the user",
        )


def _generate_call_advice(patterns: Patterns) -> Iterator[Advice]:
    for (rule, tool, action), occurrences in rank_by_count(patterns.refused):
        if action == "blocked" and occurrences.count >= _MIN_OCCURRENCES:
            change = (
                f"State the limits that `{rule}` puts on `{tool}`, so that the model does not try."
            )
            if rule == "(no rule)":
                change = (
                    f"Take `{tool}` away from the agent or, if it is needed, check its rule "
                    "and its schema."
                )
            yield _build_advice(
                "tool" if rule == "(no rule)" else "prompt",
                change,
                occurrences,
                "call",
                f"to `{tool}` met a block",
            )
    for (tool,), occurrences in rank_by_count(patterns.repeats):
        if occurrences.count >= _MIN_OCCURRENCES:
            change = (
                f"On the rule that allows `{tool}`, set `once` if it has an effect, or "
                f"`limit: {{calls: 10}}`."
            )
            yield _build_advice(
                "policy",
                change,
                occurrences,
                "call",
                f"to `{tool}` repeated an earlier one in its run",
            )
    for (tool, outcome), occurrences in rank_by_count(patterns.errors):
        if outcome == "error" and occurrences.count >= _MIN_OCCURRENCES:
            change = (
                f"Describe the arguments of `{tool}` better, or check them with `args` in its rule."
            )
            yield _build_advice("tool", change, occurrences, "call", f"to `{tool}` failed")
    for key, occurrences in rank_by_count(patterns.approved):
        if occurrences.count >= _MIN_APPROVALS and key not in patterns.rejected:
            change = (
                f"Narrow the `when` of `{key[0]}`, for instance with `&& verified_streak < 50`."
            )
            yield _build_advice(
                "policy",
                change,
                occurrences,
                "call",
                "that it held got approval, and none a rejection",
            )
