"""Translates one request to a model, and its response, for the interceptor."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from mizan.core.content import extract_content_texts
from mizan.engine.call import AnswerContext, Caller, Conversation
from mizan.middleware.adapter import Adapter
from mizan.middleware.messages import get_context_texts, get_user_texts

from .formats import JsonObject

_USAGE_KEYS = (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))


@dataclass
class RequestContext:
    request: JsonObject
    raw_request: bytes
    history: list[Any]
    usage: JsonObject = field(default_factory=dict)
    result_texts: list[str] = field(default_factory=list)

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation(get_user_texts(self.history), sha256(self.raw_request).hexdigest())


class ClientAdapter(Adapter[RequestContext]):
    scans_calls = False  # the tools are scanned before the request is sent

    def get_caller(self, context: RequestContext) -> Caller:
        return Caller(model=context.request.get("model"))

    def get_option_context(self, context: RequestContext) -> object:
        return context.request

    def get_conversation(self, context: RequestContext) -> Conversation:
        return context.conversation

    def get_answer_context(self, context: RequestContext) -> AnswerContext:
        request, usage = context.request, context.usage
        input_tokens, output_tokens = (
            usage.get(key) or usage.get(legacy_key) or 0 for key, legacy_key in _USAGE_KEYS
        )
        prompt = extract_content_texts(request.get("system") or request.get("instructions"))
        return AnswerContext(
            get_user_texts(context.history),
            [*prompt, *get_context_texts(context.history), *context.result_texts],
            (input_tokens, output_tokens) if input_tokens or output_tokens else None,
            can_retry=False,
        )


CLIENT_ADAPTER = ClientAdapter()
