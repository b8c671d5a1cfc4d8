"""Pauses and resumes a guarded node's task when calls are held.

A held call does not raise. Its siblings finish first, and then the node raises one interrupt for
all held calls, where no middleware can catch it.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Interrupt

from mizan.engine.call import ReplayMode, Slot
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt, get_running_attempt
from mizan.receipt.encoding import encode

from .adapter import NodeCallContext
from .interrupts import (
    ResumeVote,
    build_hold_interrupt,
    describe_held_call,
    is_hold_interrupt,
    parse_resume_value,
    record_resume_vote,
)
from .pregel import (
    SCRATCHPAD_KEY,
    clear_resume_values,
    get_last_interrupts,
    get_resume_map,
    get_root_loop,
    get_task,
    get_task_id,
    has_checkpointer,
    has_failed,
    is_resumed_step,
)

_STATE_ATTRIBUTE = "mizan_pause"
_PARENT_VOTES_KEY = "__mizan_answers"
_SUBGRAPHS_PER_CALL = 1_000_000


class PauseState:
    """The held calls, resume votes and slots of one task."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._votes: list[ResumeVote] | None = None
        self._updated_guards: set[Guard] = set()
        self._runtime_ids: dict[tuple[bytes, int], list[int]] = {}
        self._subgraph_counters: dict[tuple[str | None, int], Any] = {}
        self._held_calls: dict[Slot, dict[str, Any]] = {}
        self._nested_interrupts: dict[str, Interrupt[Any]] = {}
        self._shares_resume_values = False
        self._task_id = ""

    def prepare_call(self, node_context: NodeCallContext, guards: set[Guard]) -> Slot:
        """Record the resume value's votes in each guard's store, and return the call's slot."""
        config = node_context.runtime.config
        with self._lock:
            self._task_id = get_task_id(node_context.runtime)
            if self._votes is None:
                self._votes = _consume_resume_votes(node_context.runtime, guards)
            for guard in guards - self._updated_guards:
                for vote in self._votes:
                    record_resume_vote(guard, vote)
                self._updated_guards.add(guard)
            if self._votes:  # The held call may be in a guarded sub-agent.
                _set_configurable(config, _PARENT_VOTES_KEY, self._votes)
            if len(node_context.batch) > 1:
                self._isolate_subgraph_counter(node_context)
            slot = self._build_slot(node_context)
            self._held_calls.pop(slot, None)
        return slot

    def _isolate_subgraph_counter(self, node_context: NodeCallContext) -> None:
        """Give the call its own range of subgraph numbers.

        LangGraph identifies a task's sub-agents by the order in which they start. A replayed call
        starts none, so with a shared counter the next call would resume the wrong one.
        """
        config, call_id = node_context.runtime.config, node_context.runtime.tool_call_id
        position = [call["id"] for call in node_context.batch].index(call_id)
        key = (call_id, _get_node_attempt(node_context))
        counter = self._subgraph_counters.setdefault(key, count(position * _SUBGRAPHS_PER_CALL))
        scratchpad = config["configurable"][SCRATCHPAD_KEY]
        _set_configurable(
            config, SCRATCHPAD_KEY, replace(scratchpad, subgraph_counter=counter.__next__)
        )
        self._shares_resume_values = not (
            node_context.node._wrap_tool_call or node_context.node._awrap_tool_call
        )

    def _build_slot(self, node_context: NodeCallContext) -> Slot:
        config, call = node_context.runtime.config, node_context.call
        batch, location = _identify_batch(node_context)
        call_key = encode([location, call["id"], call["name"], call["args"]])
        # Identical calls are numbered by their runtime object, which a retry reuses.
        runtime_ids = self._runtime_ids.setdefault((call_key, _get_node_attempt(node_context)), [])
        if not (is_repeat := id(node_context.runtime) in runtime_ids):
            runtime_ids.append(id(node_context.runtime))
        batch = _hash_parts(str(config["configurable"].get("thread_id")), batch)
        name_in_batch = _hash_parts(batch, call_key, runtime_ids.index(id(node_context.runtime)))
        # A hold in a sub-agent pauses its caller's siblings too, so they are all one batch.
        outer_attempt = get_running_attempt()
        if outer_attempt and outer_attempt.call.slot:
            batch = outer_attempt.call.slot.batch
        return Slot(batch, name_in_batch, _get_replay_mode(node_context, is_repeat=is_repeat))

    def add_held_call(self, attempt: Attempt) -> None:
        assert attempt.call.slot is not None
        self._held_calls[attempt.call.slot] = describe_held_call(attempt)

    def defer_interrupts(self, interrupts: Sequence[Interrupt[Any]]) -> bool:
        """Defer a sub-agent's holds to the end of the task. Return False for other interrupts."""
        if not interrupts or not all(map(is_hold_interrupt, interrupts)):
            return False
        self._nested_interrupts.update((interrupt.id, interrupt) for interrupt in interrupts)
        return True


def get_pause_state(config: RunnableConfig) -> PauseState | None:
    """Return the task's state, creating it if needed, or None if the task cannot be resumed."""
    if not has_checkpointer(config):
        return None
    return vars(get_task(config)).setdefault(_STATE_ATTRIBUTE, PauseState())  # type: ignore[no-any-return]


def pause_if_held(config: RunnableConfig | None) -> None:
    """Raise `GraphInterrupt` if any call was held. Call this after all of the task's calls."""
    state: PauseState | None = getattr(get_task(config), "__dict__", {}).pop(_STATE_ATTRIBUTE, None)
    if config is None or state is None or not (state._held_calls or state._nested_interrupts):
        return
    interrupts = list(state._nested_interrupts.values())
    if state._held_calls:
        interrupts.append(build_hold_interrupt(state._held_calls.values(), state._task_id))
    if state._shares_resume_values and not state._nested_interrupts:
        # The tools that used these values have finished. A held tool would get them by position.
        clear_resume_values(config)
    raise GraphInterrupt(interrupts)


def _get_replay_mode(node_context: NodeCallContext, *, is_repeat: bool) -> ReplayMode:
    """LangGraph runs a whole batch again after an interrupt, an exception or a cancellation."""
    runtime = node_context.runtime
    if len(node_context.batch) < 2:
        return "none"
    if get_last_interrupts(runtime):
        return "started"
    if is_repeat:  # A `wrap_tool_call` is retrying the call on purpose.
        return "none"
    is_retry = _get_node_attempt(node_context) > 1 or has_failed(runtime)
    return "returned" if is_retry or is_resumed_step(runtime.config) else "none"


def _consume_resume_votes(runtime: ToolRuntime, guards: set[Guard]) -> list[ResumeVote]:
    """Return the votes in the resume value, which is parsed only if the last pause was a hold."""
    config, interrupts = runtime.config, get_last_interrupts(runtime)
    configurable = config["configurable"]
    votes = list(configurable.get(_PARENT_VOTES_KEY, ()))
    if not interrupts:
        return votes
    values_by_id = get_resume_map(config)
    graph_input = get_root_loop(config).input
    is_new_value = (
        values_by_id is None and isinstance(graph_input, Command) and graph_input.resume is not None
    )
    hold_interrupts = list(filter(is_hold_interrupt, interrupts))
    # A value with no interrupt id stays in the checkpoint. If it was for a hold, consume it so that
    # the tool's own `interrupt()` does not receive it.
    may_be_stale = not is_new_value and any(guard.rules.can_hold() for guard in guards)
    unkeyed_value = None
    if hold_interrupts or may_be_stale:
        unkeyed_value = configurable[SCRATCHPAD_KEY].get_null_resume(True)
    for interrupt in hold_interrupts:
        value = (values_by_id or {}).get(interrupt.id, unkeyed_value)
        votes += parse_resume_value(interrupt, value)
    return votes


def _identify_batch(node_context: NodeCallContext) -> tuple[object, object]:
    """Return the key of the call's batch, and a key that distinguishes equal calls within it.

    The model's message id is preferred, since a checkpoint's id changes when the checkpoint is
    forked or its state is updated.
    """
    info, messages = node_context.runtime.execution_info, node_context.get_messages()
    assert info is not None
    call_id, result_count = node_context.runtime.tool_call_id, 0
    for index in reversed(range(len(messages))):
        message = messages[index]
        if not isinstance(message, AIMessage):
            result_count += getattr(message, "tool_call_id", None) == call_id
            continue
        match_count = sum(call["id"] == call_id for call in message.tool_calls)
        if not (match_count and message.id):
            break
        repeat_count = sum(getattr(other, "id", None) == message.id for other in messages[:index])
        node_names = [part.partition(":")[0] for part in info.checkpoint_ns.split("|")]
        config = node_context.runtime.config
        path = config["metadata"].get("langgraph_path") if match_count > 1 else None
        return (message.id, repeat_count), (node_names, result_count, path)
    return info.checkpoint_id, info.task_id


def _get_node_attempt(node_context: NodeCallContext) -> int:
    """Return the attempt number, which a node's retry policy increments within one task."""
    return getattr(node_context.runtime.execution_info, "node_attempt", 1)


def _set_configurable(config: RunnableConfig, key: str, value: object) -> None:
    # Each call has its own config, but they share `configurable`, so replace it with a copy.
    config["configurable"] = config["configurable"] | {key: value}


def _hash_parts(*parts: object) -> str:
    return sha256(encode(parts)).hexdigest()[:32]
