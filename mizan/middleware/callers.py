"""Resolves the caller of a call from the adapter, the guard's options and enclosing scopes."""

from functools import partial

from mizan.core.decision import build_error_decision
from mizan.engine.call import Call, Caller
from mizan.engine.pipeline.attempt import get_running_attempt
from mizan.engine.runs import copy_context_mapping, get_current_run
from mizan.middleware.adapter import Adapter
from mizan.middleware.stack import GuardBinding, Setting


def resolve_caller[Context](
    target: Call | Caller, binding: GuardBinding, adapter: Adapter[Context], context: Context
) -> bool:
    """Set the caller's fields of `target`. Return whether the run id is the framework's."""
    caller = adapter.get_caller(context)
    target.agent = binding.agent or target.agent or caller.agent
    target.model = binding.model or target.model or caller.model
    # Set before the application's functions run, so that a receipt for their error has them.
    target.run_id = caller.run_id if target.run_id is None else target.run_id
    target.user = caller.user if target.user is None else target.user
    target.context = caller.context if target.context is None else target.context
    target.receipts = caller.receipts if target.receipts is None else target.receipts
    option_context = adapter.get_option_context(context)
    if (run_id := resolve_explicit_run_id(binding, option_context)) is not None:
        target.run_id = run_id
        adapter.save_run_id(context, run_id)
    if (user := resolve_setting(binding.user, option_context)) is not None:
        target.user = user
    return run_id is None


def describe_call[Context](
    call: Call, binding: GuardBinding, adapter: Adapter[Context], context: Context
) -> None:
    """Set the fields of `call` that come from its conversation. An error refuses the call."""
    call.conversation = call.conversation or partial(adapter.get_conversation, context)
    try:
        has_framework_run_id = resolve_caller(call, binding, adapter, context)
        if (setting := binding.context) is not None:
            values = setting(adapter.get_option_context(context)) if callable(setting) else setting
            call.context = {**(call.context or {}), **copy_context_mapping(values)}
        if binding.guard.rules.reads_facts:
            call.siblings = call.siblings or adapter.get_sibling_tools(context, call)
            call.has_untracked_history |= has_framework_run_id and adapter.has_untracked_history(
                context
            )
    except Exception as error:
        call.problem = build_error_decision("resolve the caller", error)


def resolve_explicit_run_id(binding: GuardBinding, option_context: object) -> str | None:
    """Return the run id that overrides the framework's, if there is one."""
    if (run := get_current_run()) is not None and run.has_explicit_id:
        return run.id
    if (run_id := resolve_setting(binding.run_id, option_context)) is not None:
        return run_id
    # An agent inside a guarded tool continues its caller's run.
    outer = get_running_attempt()
    return outer.identity.run_id if outer is not None and outer.identity.has_run else None


def resolve_setting(setting: Setting, option_context: object) -> str | None:
    value = setting(option_context) if callable(setting) else setting
    return None if value is None else str(value)
