"""Runs two harmless calls through an adapter's probe, of which only one is allowed."""

import sys
from importlib import import_module

from mizan.engine.guard import Guard

_POLICY = {"rules": [{"tool": "note", "action": "allow", "when": "args.word == 'allowed'"}]}


def main(probe_name: str) -> str | None:
    executed = []

    def note(word: str) -> str:
        """Take a note."""
        executed.append(word)
        return "noted"

    module, _, function = probe_name.partition(":")
    probe = getattr(import_module(f"mizan.adapters.{module}"), function or "probe")
    guard = Guard(_POLICY, home="home", sync=False)
    probe(guard, note, [{"word": "blocked"}, {"word": "allowed"}])
    decisions = [
        receipt["decision"]["action"] for receipt in guard.receipts() if receipt["kind"] == "call"
    ]
    if "blocked" in executed:
        return "a blocked call RAN. Do not use this version with Mizan."
    if (executed, decisions) != (["allowed"], ["blocked", "allowed"]):
        return (
            "expected executed calls ['allowed'] and decisions ['blocked', 'allowed'], "
            f"got {executed} and {decisions}."
        )
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
