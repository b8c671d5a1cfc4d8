"""Detects the parameters that LangChain injects. This module does not import LangChain."""

from inspect import Parameter

# Matched by name, since an application may import them only under `TYPE_CHECKING`.
_INJECTED_TYPES = (
    *("InjectedToolArg", "InjectedToolCallId", "InjectedState", "InjectedStore"),
    *("_DirectlyInjectedToolArg", "ToolRuntime", "RunnableConfig"),
)
_INJECTED_NAMES = ("callbacks", "run_manager")


def is_injected(parameter: Parameter, type_names: frozenset[str]) -> bool:
    if parameter.name == "runtime" and parameter.annotation is parameter.empty:
        return True
    return parameter.name in _INJECTED_NAMES or not type_names.isdisjoint(_INJECTED_TYPES)
