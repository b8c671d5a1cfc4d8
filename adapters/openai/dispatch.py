"""Dispatches `protect` to an agent or a client, and imports only the code for that type."""

from typing import Any, cast

from mizan.engine.guard import Guard
from mizan.middleware.options import PreflightSetting
from mizan.middleware.stack import ContextSetting, Setting


def protect[T](
    agent: T,
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    preflight: PreflightSetting = None,
    wait: float | None = None,
) -> T:
    """Guard an `Agent` and every agent that it hands off to or uses as a tool, or guard a client.

    For an agent, `run_id`, `user` and `preflight` can be functions of the `RunContextWrapper`. For
    a client, `run_id` and `user` can be functions of the request.

    Args:
        agent: An `Agent` of the OpenAI Agents SDK, or an `openai` client.
        guard: The guard. The default uses the nearest `mizan.yaml`.
        run_id: The run's id. It overrides the SDK's conversation, session and group ids.
        user: The user's id.
        context: The data that conditions read as `context`, or a function like that of `user`.
        preflight: For an agent only. A `PreflightContext`, or True for the defaults, enables the
            preflight of the user's message.
        wait: For a client only. How many seconds a held call waits for its approval.

    Returns:
        A guarded copy of an agent, whose original stays unguarded, or the same client, now guarded.

    Raises:
        TypeError: `agent` or `guard` has the wrong type, or an option does not apply to `agent`.
        ImportError: `agent` is not a client, and the `openai` extra is not installed.
        MizanError: Mizan does not support this version of the SDK, or this client class.
    """
    from ..clients import patching

    if patching.is_client(agent):
        if preflight:
            raise TypeError("`preflight` requires an Agent, got a client: call guard.preflight")
        return patching.protect(agent, guard, run_id=run_id, user=user, context=context, wait=wait)
    if wait is not None:
        raise TypeError("`wait` requires a client: an Agent's run pauses for a held call instead")
    try:
        from .agent import protect as protect_agent
    except ModuleNotFoundError as error:
        raise ImportError(f"`protect` needs Mizan's openai extra for an agent: {error}") from error
    guarded = protect_agent(
        cast(Any, agent), guard, run_id=run_id, user=user, context=context, preflight=preflight
    )
    return cast(T, guarded)
