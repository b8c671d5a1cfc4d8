"""Drafts a least-privilege policy from the calls that were executed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.formatting import format_count
from mizan.engine.call import Call
from mizan.policy.arguments import BadArgument, read_argument
from mizan.receipt.document import Document
from mizan.tooling.authoring.history import OpenPayload, UnusableReceipt, restore_call
from mizan.tooling.authoring.quoting import build_tool_pattern, format_yaml_flow, quote_string
from mizan.tooling.authoring.shapes import ArgumentProfile, round_up

_MAX_ARGUMENTS = 100
_MAX_KEY_LENGTH = 200
_IMPORTED_REASON = "that only a transcript tells of"
_HEADER = """\
# It allows what was seen, whether or not that was wise: read each rule before you use it.
# Bounds are rounded up from what was seen. Arguments that a rule does not name are not checked.
# Add `action: hold`, `once` and `requires` where a tool has an effect.

default: block
mode: enforce
rules:"""


class _ToolProfile:
    """Statistics for all case variants of a tool name, since a rule for one restricts the rest."""

    def __init__(self, enums: Collection[str]) -> None:
        self.names: set[str] = set()
        self.runs: Counter[str | None] = Counter()
        self.shadow_refusals = 0
        self._enums = enums
        self._profiles: dict[str, ArgumentProfile] = {}
        self._unchecked: set[str] = set()

    def add(self, call: Call) -> None:
        self.names.add(call.tool)
        self.runs[call.run_id] += 1
        for name, value in call.args.items():
            if name not in self._profiles:
                if len(self._profiles) >= _MAX_ARGUMENTS or not _is_valid_key(name):
                    continue
                self._profiles[name] = ArgumentProfile(name, keep_values=name in self._enums)
            try:
                self._profiles[name].add(read_argument(name, value))
            except BadArgument:  # any schema at all would refuse this call
                self._unchecked.add(name)

    def generate_lines(self, rule_id: str) -> Iterator[str]:
        call_count, names = self.runs.total(), sorted(self.names)
        yield f"  # {format_count(call_count, 'call')} in {format_count(len(self.runs), 'run')}."
        if self.shadow_refusals:
            yield f"  # The shadow policy would have refused {self.shadow_refusals:,} of them."
        patterns, exact = zip(*map(build_tool_pattern, names), strict=True)
        yield f"  - id: {format_yaml_flow(rule_id)}"
        yield f"    tool: {format_yaml_flow(patterns[0] if len(patterns) == 1 else list(patterns))}"
        if not all(exact):
            condition = f"tool in [{', '.join(map(quote_string, names))}]"
            yield f"    when: {quote_string(condition)} # no pattern can spell this name"
        yield "    action: allow"
        if checked := sorted(self._profiles.keys() - self._unchecked):
            yield "    args:"
        for name in checked:
            profile = self._profiles[name]
            schema = profile.build_schema(optional=profile.count < call_count)
            yield f"      {format_yaml_flow(name)}: {format_yaml_flow(schema)}"
        # A single run may span a whole process lifetime, so no limit is inferred from it.
        if len(self.runs) > 1:
            max_calls = max(self.runs.values())
            limit = round_up(2 * max_calls)
            yield f"    limit: {{calls: {limit}}} # per run; seen: up to {max_calls:,}"


def _is_valid_key(name: object) -> bool:
    if not isinstance(name, str) or name == "<<" or len(quote_string(name)) > _MAX_KEY_LENGTH:
        return False
    return not re.search("[\0\ud800-\udfff]", name)


def suggest_policy(
    receipts: Iterable[Document],
    open_payload: OpenPayload,
    enums: Collection[str] = (),
    *,
    imported: bool = False,
) -> str:
    """Return the draft as YAML. Values are copied only for the arguments named in `enums`."""
    tools: dict[str, _ToolProfile] = {}
    skipped: Counter[str] = Counter()
    for receipt in receipts:
        try:
            if receipt["observation"] == "imported" and not imported:
                raise UnusableReceipt(
                    _IMPORTED_REASON
                )  # the agent could have written that transcript
            if receipt["decision"]["action"] != "allowed":
                raise UnusableReceipt("refused, and not run")
            if "replay_of" in receipt or "completes" in receipt:
                continue
            call = restore_call(receipt, open_payload).call
            if "\0" in call.tool or len(call.tool) >= limits.NAME_CHARS:
                raise UnusableReceipt("to a tool whose name no rule can hold")
        except UnusableReceipt as reason:
            skipped[str(reason)] += 1
            continue
        tool = tools.setdefault(call.tool.casefold(), _ToolProfile(enums))
        tool.add(call)
        tool.shadow_refusals += "would" in receipt["policy"]
    if not tools:
        hint = ", or add --imported" * (_IMPORTED_REASON in skipped)
        raise MizanError(
            f"no stored call can be drawn from; run the agent with `mode: shadow` first{hint}"
        )
    total = sum(tool.runs.total() for tool in tools.values())
    lines = [f"# A draft from {format_count(total, 'call')} to {format_count(len(tools), 'tool')}."]
    lines += [
        f"# Left out: {format_count(count, 'call')} {reason}." for reason, count in skipped.items()
    ]
    lines.append(_HEADER)
    slug_counts: Counter[str] = Counter()
    for name in sorted(tools):
        slug = re.sub(r"[\W_]+", "-", name)[:60].strip("-") or "tool"
        slug_counts[slug] += 1
        lines += [
            *tools[name].generate_lines(
                slug if slug_counts[slug] == 1 else f"{slug}_{slug_counts[slug]}"
            ),
            "",
        ]
    return "\n".join(lines)
