"""Computes the arguments that a tool's function receives, without the injected ones."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools.base import (
    FILTERED_ARGS,
    InjectedToolCallId,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)
from langgraph.prebuilt import ToolRuntime

from mizan.middleware.signatures import Binder

from .injection import is_injected

ParsedArguments = tuple[tuple[Any, ...], dict[str, Any]]

_CACHE_SIZE = 1024


def get_tool_function(tool: BaseTool, is_async: bool) -> tuple[Callable[..., Any], bool]:
    """Return the callable that `tool` will run, and whether it is a coroutine function."""
    func, coroutine = getattr(tool, "func", None), getattr(tool, "coroutine", None)
    if callable(coroutine) and (is_async or func is None):
        return coroutine, True
    if callable(func):
        return func, False
    if is_async and type(tool)._arun is not BaseTool._arun:
        return type(tool)._arun, True
    return type(tool)._run, False


def bind_arguments(
    tool: BaseTool, function: Callable[..., Any], parsed: ParsedArguments
) -> dict[str, Any]:
    args, kwargs = parsed
    if function is type(tool)._run or function is type(tool)._arun:
        args = (tool, *args)
    try:
        binder = _get_binder(function)
    except TypeError:  # `function` is not hashable.
        binder = _get_binder.__wrapped__(function)
    return strip_injected(tool, binder.bind(args, kwargs))


def strip_injected(tool: BaseTool, args: dict[str, Any]) -> dict[str, Any]:
    schema = tool.args_schema
    injected = _get_injected_fields(schema) if isinstance(schema, type) else ()
    return {
        name: value
        for name, value in args.items()
        if name not in injected and not isinstance(value, ToolRuntime)
    }


def get_injected_json_arguments(
    tool: BaseTool, tool_input: object, parsed: ParsedArguments
) -> dict[str, Any]:
    """Return the injected arguments that are JSON data in `tool_input`.

    A model may have sent them, and only a `ToolNode` removes such values.
    """
    schema = tool.args_schema
    if not isinstance(tool_input, dict) or not isinstance(schema, type):
        return {}
    names = _get_injected_fields(schema).union(tool._injected_args_keys) - _get_call_id_fields(
        schema
    )
    return {
        name: value
        for name, value in parsed[1].items()
        if name in names and name in tool_input and _is_json(tool_input[name])
    }


def _is_json(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)


def filter_callback_arguments(tool: BaseTool, tool_input: dict[str, Any]) -> dict[str, Any]:
    """Return the same as `BaseTool._filter_injected_args`, but cache the schema's fields."""
    schema = tool.args_schema
    injected = _get_injected_fields(schema) if isinstance(schema, type) else frozenset()
    excluded = injected.union(FILTERED_ARGS, tool._injected_args_keys)
    return {name: value for name, value in tool_input.items() if name not in excluded}


@lru_cache(_CACHE_SIZE)
def _get_binder(function: Callable[..., Any]) -> Binder:
    try:
        return Binder(function, is_injected)
    except ValueError:  # `function` is a built-in with no signature.
        return Binder(lambda *args, **kwargs: None, is_injected)


@lru_cache(_CACHE_SIZE)
def _get_injected_fields(schema: type) -> frozenset[str]:
    annotations = get_all_basemodel_annotations(schema)
    return frozenset(
        name for name, annotation in annotations.items() if _is_injected_arg_type(annotation)
    )


@lru_cache(_CACHE_SIZE)
def _get_call_id_fields(schema: type) -> frozenset[str]:
    """Return the `InjectedToolCallId` fields, which LangChain always overwrites."""
    annotations = get_all_basemodel_annotations(schema).items()
    return frozenset(
        name
        for name, annotation in annotations
        if _is_injected_arg_type(annotation, InjectedToolCallId)
    )
