"""Runs the preflight on a user's message at the start of a graph or an agent."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.runtime import get_runtime

from mizan.engine.guard import Guard
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.options import PreflightSetting, resolve_preflight_context
from mizan.middleware.stack import Setting
from mizan.receipt.document import Document

from .adapter import GRAPH_ADAPTER, GraphContext
from .identity import get_state_messages
from .middleware import ReceiptsState
from .state import RECEIPTS_KEY, add_message_receipts, get_message_receipts, get_state_receipts


class PreflightNode:
    """A node that replaces the user's new message with the output of its preflight.

    Args:
        guard: The guard to use. The default is a shared one, configured as `Guard()` is.
        context: The preflight's context, or a function of the graph's `Runtime` that returns it.
        run_id: The run id, or a function of the graph's `Runtime` that returns it.
        user: The user id, or a function of the graph's `Runtime` that returns it.
        messages_key: The state key that has the messages. It needs the `add_messages` reducer,
            which replaces a message by its id.

    Raises:
        TypeError: `guard` is not a `Guard`.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        context: PreflightSetting = None,
        *,
        run_id: Setting = None,
        user: Setting = None,
        messages_key: str = "messages",
    ) -> None:
        self._interceptor = Interceptor(GRAPH_ADAPTER, guard, run_id=run_id, user=user)
        self._preflight_setting, self._messages_key = context, messages_key

    def __call__(self, state: Any) -> dict[str, Any]:
        """Run the preflight on the last message in `state`, if it is a new user message.

        Returns:
            A state update with the replacement message and its receipt.

        Raises:
            Contradicted: The request contradicts itself.
            TypeError: The last message has no id.
        """
        messages = list(get_state_messages(state, self._messages_key))
        config, runtime = get_config(), get_runtime()
        last_message = messages[-1] if messages else None
        if last_message is not None and getattr(last_message, "id", None) is None:
            raise TypeError(
                f"the last message has no id: preflight needs the add_messages reducer on "
                f"`{self._messages_key}`"
            )
        if not isinstance(last_message, HumanMessage) or get_message_receipts(last_message):
            return {}
        new_receipts: list[Document] = []
        context = GraphContext(
            config, messages, runtime, new_receipts, self._messages_key, is_user_input=True
        )
        preflight = resolve_preflight_context(self._preflight_setting, runtime)
        content = self._interceptor.check_input(context, last_message.content, preflight)
        add_message_receipts(
            last_message := last_message.model_copy(update={"content": content}), new_receipts
        )
        return {self._messages_key: [last_message]} | (
            {} if get_state_receipts(config) is None else {RECEIPTS_KEY: new_receipts}
        )


class PreflightMiddleware(AgentMiddleware[Any, Any]):
    """Middleware that runs a `PreflightNode` before the agent.

    Args:
        guard: The guard to use. The default is a shared one, configured as `Guard()` is.
        context: The preflight's context, or a function of the agent's `Runtime` that returns it.
        run_id: The run id, or a function of the agent's `Runtime` that returns it.
        user: The user id, or a function of the agent's `Runtime` that returns it.

    Raises:
        TypeError: `guard` is not a `Guard`.
    """

    state_schema = ReceiptsState

    def __init__(
        self,
        guard: Guard | None = None,
        context: PreflightSetting = None,
        *,
        run_id: Setting = None,
        user: Setting = None,
    ) -> None:
        self._node = PreflightNode(guard, context, run_id=run_id, user=user)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        """Return the `PreflightNode`'s update for `state`, or raise `Contradicted`."""
        return self._node(state)
