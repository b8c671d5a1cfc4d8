"""Times a limit with 10 prior calls in its window, and with a million."""

from functools import partial

from benchmarks.workload import ARGS, SECRET, SMALL
from mizan import Guard, receipt_tool


def _build_limited_calls(directory, name, prior_call_count):
    """Return a call and a check under a sliding daily limit, after `prior_call_count` calls."""
    limit = {"sum": "args.limit", "max": 10**12, "per": "all", "window": "1d"}
    policy = {"rules": [{"id": "cap", "tool": "search", "action": "allow", "limit": limit}]}
    guard = Guard(
        policy, home=directory / name, secret=SECRET, sink=lambda receipt: None, sync=False
    )
    call = partial(
        receipt_tool(lambda query, limit: SMALL, guard=guard, tool_name="search"), **ARGS
    )
    for _ in range(prior_call_count):
        call()
    return call, partial(guard.check, "search", ARGS)


def build_cases(directory):
    few, many = (
        _build_limited_calls(directory, "few", 10),
        _build_limited_calls(directory, "many", 1_000_000),
    )
    return {
        "call, few": few[0],
        "call, many": many[0],
        "check, few": few[1],
        "check, many": many[1],
    }
