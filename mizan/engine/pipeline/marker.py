"""Lets an adapter and a `@receipt_tool` beneath it recognize that they handle the same call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mizan.chain.sinks import Sink
from mizan.core.decision import Decision
from mizan.engine.call import Call
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.engine.recording.recorder import Recorder

ATTRIBUTE = "__mizan_mark__"


class MarkedPipeline(Protocol):
    """The part of a decorated function's own pipeline that another pipeline needs."""

    @property
    def rules(self) -> RuleSet: ...

    @property
    def recorder(self) -> Recorder: ...

    @property
    def sink(self) -> Sink | None: ...

    @property
    def key(self) -> tuple[object, ...]: ...

    def preview(self, call: Call) -> Decision: ...


@dataclass(frozen=True, eq=False)
class ToolMarker:
    """An attribute of a decorated function. `functools.wraps` copies it to outer decorators."""

    tool: str
    get_pipeline: Callable[[], MarkedPipeline]


def get_marker(function: object) -> ToolMarker | None:
    marker = getattr(getattr(function, "func", function), ATTRIBUTE, None)
    return marker if isinstance(marker, ToolMarker) else None
