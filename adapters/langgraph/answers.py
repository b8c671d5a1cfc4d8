"""Verifies the claims in a graph's final answer, for `AnswerNode` and `GuardMiddleware`."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.config import get_config
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.types import Command

from mizan.engine.guard import Guard
from mizan.middleware.callers import resolve_setting
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.stack import Setting
from mizan.receipt.document import Document

from .adapter import GRAPH_ADAPTER, GraphContext
from .identity import get_state_messages
from .node import GuardNode
from .pregel import get_loop
from .state import RECEIPTS_KEY, add_message_receipts, get_state_receipts


def build_answer_feedback(
    interceptor: Interceptor[GraphContext],
    messages: list[Any],
    system_prompt: str,
    receipts: list[Document],
) -> HumanMessage | None:
    """Return a message for the model if the last message is an answer that must be retried.

    Raises:
        FalseClaim: The answer is refused.
    """
    last_message = messages[-1] if messages else None
    if not isinstance(last_message, AIMessage) or last_message.tool_calls:
        return None
    context = GraphContext(
        get_config(), messages, get_runtime(), receipts, system_prompt=system_prompt
    )
    if (answer := interceptor.check_answer(context, last_message.text)).action == "allow":
        return None
    if answer.action != "retry":
        raise answer.build_error()
    return HumanMessage(answer.feedback, name="mizan")


class AnswerNode:
    """A node that verifies the claims in the model's final answer. Add it before the graph's end.

    Args:
        guard: The guard to use. The default is a shared one, configured as `Guard()` is.
        back_to: The name of the node to return to when the answer must be retried.
        system_prompt: The system prompt, if it is not among the state's messages.
        run_id: The run id, or a function of the graph's `Runtime` that returns it.
        user: The user id, or a function of the graph's `Runtime` that returns it. The default is
            the `user` of the graph's `GuardNode`.
        messages_key: The state key that has the messages.

    Raises:
        TypeError: `guard` is not a `Guard`.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        back_to: str = "model",
        system_prompt: str = "",
        run_id: Setting = None,
        user: Setting = None,
        messages_key: str = "messages",
    ) -> None:
        self._guard, self._run_id, self._user = resolve_guard(guard), run_id, user
        self._back_to, self._system_prompt = back_to, system_prompt
        self._messages_key = messages_key

    def __call__(self, state: Any) -> Any:
        """Verify the last message in `state`, if it is a final answer.

        Returns:
            A state update with the receipt, or a `Command` that sends feedback to `back_to`.

        Raises:
            FalseClaim: The answer is refused.
        """
        messages = list(get_state_messages(state, self._messages_key))
        new_receipts: list[Document] = []
        user = (lambda _: self._get_graph_user(state)) if self._user is None else self._user
        interceptor = Interceptor(GRAPH_ADAPTER, self._guard, run_id=self._run_id, user=user)
        feedback = build_answer_feedback(interceptor, messages, self._system_prompt, new_receipts)
        if not new_receipts:
            return {}
        add_message_receipts(message := feedback or messages[-1], new_receipts)
        update: dict[str, Any] = {self._messages_key: [message]} if feedback or message.id else {}
        update |= {} if get_state_receipts(get_config()) is None else {RECEIPTS_KEY: new_receipts}
        return Command(update=update, goto=self._back_to) if feedback else update

    def _get_graph_user(self, state: Any) -> str | None:
        """Return the user that the graph's `GuardNode` assigns to calls, if there is one."""
        config, runtime = get_config(), get_runtime()
        for node in getattr(get_loop(config), "nodes", {}).values():
            if isinstance(node.bound, GuardNode):
                tool_runtime: Any = ToolRuntime(
                    state=state,
                    context=runtime.context,
                    config=config,
                    store=runtime.store,
                    stream_writer=runtime.stream_writer,
                    tool_call_id=None,
                )
                with suppress(Exception):  # The `user` function may need a tool call.
                    return resolve_setting(node.bound._binding.user, tool_runtime)
        return None
