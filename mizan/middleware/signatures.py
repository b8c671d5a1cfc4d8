"""Binds a function's arguments by name, applying defaults and omitting injected context."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any

from mizan.core.annotations import get_namespace, get_signature, get_type_names

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

type InjectionTest = Callable[[Parameter, frozenset[str]], bool]
"""Returns whether a parameter is injected, given it and its annotation's class names."""


class Binder:
    """Several times faster than `Signature.bind`, because it does not validate the call."""

    def __init__(self, function: Callable[..., Any], is_injected: InjectionTest) -> None:
        parameters = list(get_signature(function).parameters.values())
        names_by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._positional_only = {p.name for p in parameters if p.kind is p.POSITIONAL_ONLY}
        self._var_positional = names_by_kind.get(Parameter.VAR_POSITIONAL)
        self._var_keyword = names_by_kind.get(Parameter.VAR_KEYWORD, "kwargs")
        self._reserved = self._positional_only | (
            {self._var_positional} if self._var_positional else set()
        )
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        namespace = get_namespace(function)
        self._injected = [
            p.name for p in parameters if is_injected(p, get_type_names(p.annotation, namespace))
        ]
        self._first_name = self._positional[0] if self._positional else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._defaults | kwargs
        if self._reserved and (colliding_names := self._reserved & kwargs.keys()):
            # In `f(9000, amount=1)`, the keyword must not replace a positional-only `amount`.
            bound = self._defaults | {k: v for k, v in kwargs.items() if k not in colliding_names}
            bound[self._var_keyword] = {name: kwargs[name] for name in colliding_names}
        if args:
            bound.update(zip(self._positional, args, strict=False))
            # `cls` can be an ordinary argument, such as the class of a ticket.
            if self._first_name == "self" or (
                self._first_name == "cls" and isinstance(args[0], type)
            ):
                del bound[self._first_name]
        if self._var_positional or len(args) > len(self._positional):
            bound[self._var_positional or "args"] = args[len(self._positional) :]
        for name in self._injected:
            bound.pop(name, None)
        return bound
