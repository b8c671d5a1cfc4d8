"""One package for each framework, and the interface for writing another adapter."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    from mizan.engine.answer import Answer
    from mizan.engine.call import AnswerContext, Caller, Conversation, Slot
    from mizan.engine.pipeline.attempt import Attempt
    from mizan.middleware.adapter import Adapter
    from mizan.middleware.attempt_group import AttemptGroup
    from mizan.middleware.interceptor import Interceptor
    from mizan.middleware.tools import ToolSpec
    from mizan.receipt.document import Outcome

__all__ = [
    "Adapter",
    "Answer",
    "AnswerContext",
    "Attempt",
    "AttemptGroup",
    "Caller",
    "Conversation",
    "Interceptor",
    "Outcome",
    "Slot",
    "ToolSpec",
]

if not TYPE_CHECKING:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "mizan.engine.answer": "Answer",
            "mizan.engine.call": "AnswerContext Caller Conversation Slot",
            "mizan.engine.pipeline.attempt": "Attempt",
            "mizan.receipt.document": "Outcome",
            "mizan.middleware.adapter": "Adapter",
            "mizan.middleware.attempt_group": "AttemptGroup",
            "mizan.middleware.interceptor": "Interceptor",
            "mizan.middleware.tools": "ToolSpec",
        },
    )
