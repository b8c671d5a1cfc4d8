"""The guards that apply to a tool or an agent, each with its options. Usually there is one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from mizan.engine.guard import Guard
from mizan.engine.pipeline.runner import Pipeline
from mizan.engine.runs import copy_context_mapping
from mizan.middleware.approval_wait import check_wait

Setting = str | Callable[[Any], object] | None
"""A value, or a function of the framework's context."""

ContextSetting = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | None] | None
"""The `context` of conditions, or a function of the framework's context that returns it."""

_INHERITED_OPTIONS = ("run_id", "user", "context", "wait", "agent", "model")


@dataclass(frozen=True)
class GuardBinding:
    """A guard, and the options that the application gave with it."""

    guard: Guard
    run_id: Setting = None
    user: Setting = None
    wait: float | None = None
    agent: str | None = None
    model: str | None = None
    tool_name: str | None = None
    redact: bool = True
    context: ContextSetting = None

    def __post_init__(self) -> None:
        check_wait(self.wait)
        if not callable(self.context):
            copy_context_mapping(self.context)  # raises unless it is a mapping

    def with_defaults(self, defaults: "GuardBinding") -> Self:
        """Return this binding with its unset options taken from `defaults`."""
        unset = (name for name in _INHERITED_OPTIONS if getattr(self, name) is None)
        return replace(self, **{name: getattr(defaults, name) for name in unset})


class GuardStack:
    """One binding for each guard, in the order in which the guards decide.

    Where two bindings of one guard set the same option, the later one wins, or the earlier one if
    `prefers_first`. Of guards with equal rules only the first decides, so the others supply the
    options that it does not set.
    """

    def __init__(self, *bindings: GuardBinding, prefers_first: bool = False) -> None:
        self.tool_names = tuple(binding.tool_name for binding in bindings if binding.tool_name)
        self.bindings = bindings if len(bindings) < 2 else _merge_bindings(bindings, prefers_first)
        self.guards = [binding.guard for binding in self.bindings]

    @property
    def has_blocking_io(self) -> bool:
        return any(guard.pipeline.has_blocking_io for guard in self.guards)

    @property
    def can_refuse_answers(self) -> bool:
        return any(guard.pipeline.claim_action in ("retry", "block") for guard in self.guards)


def _merge_bindings(
    bindings: tuple[GuardBinding, ...], prefers_first: bool
) -> tuple[GuardBinding, ...]:
    merged: dict[Guard, GuardBinding] = {}
    for binding in bindings:
        if binding.guard not in merged:
            result = replace(binding, **dict.fromkeys(_INHERITED_OPTIONS))  # type: ignore[arg-type]
            ranked = bindings if prefers_first else bindings[::-1]
            for other in sorted(ranked, key=lambda other: other.guard != binding.guard):
                if other.guard.rules == binding.guard.rules:
                    result = result.with_defaults(other)
            merged[binding.guard] = result
    return tuple(merged.values())


def deduplicate_guards[T](
    pairs: Iterable[tuple[GuardBinding, T]],
) -> Iterator[tuple[GuardBinding, T, list[Pipeline]]]:
    """Yield the first pair of each rule set, with the pipelines of the others that have it.

    Those would make the same decision, so they only get a copy of the receipt.
    """
    remaining = list(pairs)
    while remaining:
        binding, value = remaining.pop(0)
        rules = binding.guard.rules
        mirrors = [other.guard.pipeline for other, _ in remaining if other.guard.rules == rules]
        remaining = [pair for pair in remaining if pair[0].guard.rules != rules]
        yield binding, value, mirrors
