"""The events that a guard emits to its listeners."""

import inspect
import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import orjson

from mizan.receipt.document import Document

logger = logging.getLogger("mizan")

EVENT_NAMES = (
    *(f"call.{state}" for state in ("started", "ok", "error", "cancelled", "unknown")),
    *("call.blocked", "call.held", "call.skipped", "call.withheld", "answer.sound", "answer.false"),
    *("preflight.passed", "preflight.refused", "scan.passed", "scan.refused", "erasure.passed"),
)

Scope = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Event:
    """What a listener receives.

    Attributes:
        name: The event's name, such as `call.held`.
        receipt: A copy of the receipt. At `call.started` it has no outcome or signature yet.
        scopes: At `call.started`, append a context manager factory to run the tool inside it.
    """

    name: str
    receipt: Document
    scopes: list[Scope] = field(default_factory=list, repr=False)


Listener = Callable[[Event], object]


class Events:
    def __init__(self) -> None:
        self.listeners: tuple[tuple[frozenset[str], Listener], ...] = ()

    def on(self, patterns: str | Iterable[str], listener: Listener) -> Callable[[], None]:
        names = frozenset[str]()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (matches := {name for name in EVENT_NAMES if fnmatchcase(name, pattern)}):
                valid_names = ", ".join(EVENT_NAMES)
                raise ValueError(f"no event matches {pattern!r}; expected one of {valid_names}")
            names |= matches
        if not callable(listener) or inspect.iscoroutinefunction(listener):
            actual = "an async function" if callable(listener) else type(listener).__name__
            raise TypeError(f"`listener` must be a plain function of one event, got {actual}")
        self.listeners += (subscription := (names, listener),)

        def remove_listener() -> None:
            self.listeners = tuple(other for other in self.listeners if other is not subscription)

        return remove_listener

    def emit(self, name: str, receipt: Document) -> list[Scope]:
        """Call the listeners for `name`, and return the scopes that they added."""
        scopes: list[Scope] = []
        for names, listener in self.listeners:
            if name in names:
                try:
                    # Each listener gets a copy, so it cannot modify the signed receipt.
                    listener(Event(name, orjson.loads(orjson.dumps(receipt)), scopes))
                except KeyboardInterrupt:
                    raise
                except BaseException:  # the tool may have run, and its result must not be lost
                    logger.exception("A listener failed on %s", name)
        return scopes
