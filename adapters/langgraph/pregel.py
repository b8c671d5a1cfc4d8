"""Accesses LangGraph's private task state. A getter returns None if the state is unavailable."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime

SCRATCHPAD_KEY = "__pregel_scratchpad"


def get_task(config: RunnableConfig | None) -> Any:
    """Return the task's state reader. It has the task's lifetime, so it identifies the task."""
    return config.get("configurable", {}).get("__pregel_read") if config else None


def get_task_id(runtime: ToolRuntime) -> str:
    assert runtime.execution_info is not None
    return runtime.execution_info.task_id


def get_channel(config: RunnableConfig | None, name: str) -> Any:
    bound_args: tuple[Any, ...] = getattr(get_task(config), "args", ())
    return (
        bound_args[1].get(name)
        if len(bound_args) > 1 and isinstance(bound_args[1], Mapping)
        else None
    )


def get_channel_value(config: RunnableConfig, name: str) -> Any:
    channel = get_channel(config, name)
    return channel.get() if channel is not None and channel.is_available() else None


def get_loop(config: RunnableConfig) -> Any:
    """Return the Pregel loop that runs the task's graph."""
    call = config.get("configurable", {}).get("__pregel_call")
    return getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)


def get_root_loop(config: RunnableConfig) -> Any:
    """Return the outermost loop. Each invocation has one, which its subgraphs share."""
    loop = get_loop(config)
    while loop is not None and loop.is_nested and (outer := get_loop(loop.config)) is not None:
        loop = outer
    return loop


def has_checkpointer(config: RunnableConfig) -> bool:
    if config.get("configurable", {}).get("__pregel_checkpointer") is None:
        return False
    return getattr(get_loop(config), "checkpointer", None) is not None


def get_resume_map(config: RunnableConfig) -> Any:
    """Return the resume values that were given by interrupt id."""
    return config["configurable"].get("__pregel_resume_map")


def clear_resume_values(config: RunnableConfig) -> None:
    """Discard the values that the task's `interrupt()` calls have received."""
    configurable = config["configurable"]
    if configurable[SCRATCHPAD_KEY].resume:
        configurable["__pregel_send"]([("__resume__", [])])


def get_last_interrupts(runtime: ToolRuntime) -> list[Any]:
    """Return the interrupts that the task raised when it last paused."""
    return [interrupt for write in _get_writes(runtime, "__interrupt__") for interrupt in write]


def has_failed(runtime: ToolRuntime) -> bool:
    """Return whether the task raised an exception when it last ran."""
    return bool(_get_writes(runtime, "__error__"))


def is_resumed_step(config: RunnableConfig) -> bool:
    """Return whether this step was pending in the thread's latest checkpoint, and is resumed."""
    loop = get_root_loop(config)
    is_resume = loop.input is None or hasattr(loop.input, "goto")
    first_step = loop.stop - loop.config["recursion_limit"] - 1
    return is_resume and loop.step == first_step and not loop.is_replaying


def _get_writes(runtime: ToolRuntime, channel: str) -> list[Any]:
    key = get_task_id(runtime), channel
    writes = tuple(get_loop(runtime.config).checkpoint_pending_writes)
    return [value for task, name, value in writes if (task, name) == key]
