"""Mizan's benchmark cases. Each uses only the public interface."""

from functools import partial

from benchmarks.workload import ARGS, LARGE, LARGE_WITH_NULLS, SECRET, SEED, SMALL
from mizan import Guard, chain_sink, receipt_tool
from mizan.signing import Ed25519Signer

POLICY = {"rules": [{"tool": "search", "action": "allow"}]}


def _build_tool_call(result, directory, **options):
    def search(query, limit):
        return result

    guard = Guard(POLICY, home=directory / "home", **options)
    call = partial(receipt_tool(search, guard=guard), **ARGS)
    call()
    return call


def _build_decision_call(directory, rules):
    blocks = [{"tool": f"tool_{n}", "action": "block"} for n in range(rules)]
    guard = Guard({"default": "allow", "rules": blocks}, home=directory / "home")
    receipt_tool(len, guard=guard)("the store exists, as it would in use")
    assert guard.check("search", ARGS).allowed
    assert not guard.check(f"tool_{rules - 1}", ARGS).allowed
    return partial(guard.check, "search", ARGS)


def fill_log(directory, algorithm, name, count):
    signing = {"secret": SECRET} if algorithm == "HMAC" else {"signer": Ed25519Signer(SEED)}
    call = _build_tool_call(
        SMALL, directory, sink=chain_sink(directory / name, sync=False), **signing
    )
    for _ in range(count - 1):
        call()


def build_cases(directory):
    def build_chained_call(name):
        return _build_tool_call(
            SMALL, directory, secret=SECRET, sink=chain_sink(directory / name, sync=False)
        )

    def build_unstored_call(result):
        return _build_tool_call(result, directory, secret=SECRET, sink=lambda receipt: None)

    return {
        "decision": _build_decision_call(directory, 100),
        "decision, 10,000 rules": _build_decision_call(directory, 10_000),
        "append": build_chained_call("new.jsonl"),
        "append, long log": build_chained_call("long.jsonl"),
        "large": build_unstored_call(LARGE),
        "large with nulls": build_unstored_call(LARGE_WITH_NULLS),
        "default": _build_tool_call(SMALL, directory),
    }
