"""Reads annotations that may refer to undefined names, such as `TYPE_CHECKING` imports."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import GenericAlias, UnionType
from typing import Annotated, Any, ForwardRef, TypeAliasType, Union, cast, get_args, get_origin

if sys.version_info >= (3, 14):
    import annotationlib

_MAX_DEPTH = 6


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, with a `ForwardRef` for each undefined name."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def get_annotations(owner: type) -> dict[str, Any]:
    """Return the class's own annotations, with a `ForwardRef` for each undefined name."""
    if sys.version_info >= (3, 14):
        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def get_alias_value(alias: TypeAliasType) -> Any:
    """Return the value of a `type` statement. Before Python 3.14, an undefined name raises."""
    if sys.version_info >= (3, 14) and isinstance(alias, TypeAliasType):
        value_format = annotationlib.Format.FORWARDREF
        with suppress(Exception):
            return alias.__value__
        return annotationlib.call_evaluate_function(alias.evaluate_value, value_format, owner=alias)
    return alias.__value__


def is_alias(annotation: object) -> bool:
    return type(annotation).__name__ == "TypeAliasType"  # or typing_extensions' class


def get_namespace(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the globals in which the annotations of `function` were written."""
    inner = inspect.unwrap(getattr(function, "func", function))
    return getattr(inner, "__globals__", None) or get_module_namespace(type(inner))


def get_module_namespace(definition: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(definition.__module__), "__dict__", {})


def get_source_text(annotation: object) -> str | None:
    """Return the text of a quoted or unevaluated annotation, and None for an evaluated one."""
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    return annotation if isinstance(annotation, str) else None


class UndefinedType(type):
    """Replaces an undefined name, so that the rest of its annotation can be read."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _create_placeholder(name)

    def __getitem__(cls, arguments: Any) -> GenericAlias:
        return GenericAlias(cls, arguments)

    def __iter__(cls) -> Iterator[Any]:
        return iter((cls,))  # or `*name` would call `__getitem__` without end

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return Annotated[cls, kwargs]

    def __repr__(cls) -> str:
        return f"<undefined name {cls.__name__}>"


def _create_placeholder(name: str) -> Any:
    # Linters move imports such as `Sequence` under `TYPE_CHECKING`.
    return getattr(typing, name) if name in typing.__all__ else UndefinedType(name, (), {})


def evaluate_annotation(annotation: str | ForwardRef, namespace: dict[str, Any]) -> Any:
    """Evaluate one annotation, with a placeholder for each undefined name.

    Raises whatever else its expression raises.
    """
    try:
        if sys.version_info >= (3, 14) and isinstance(annotation, ForwardRef):
            # The reference holds its closure and the subexpressions that were already evaluated.
            return annotation.evaluate(globals=namespace)
        return eval(str(get_source_text(annotation)).removeprefix("*"), namespace)
    except NameError as error:
        if not error.name or error.name in namespace:
            raise
        placeholder = _create_placeholder(error.name)
        return evaluate_annotation(annotation, namespace | {error.name: placeholder})


def get_type_names(annotation: object, namespace: dict[str, Any], depth: int = 0) -> frozenset[str]:
    """Return the names of the classes, with their bases, that `annotation` or its metadata is.

    It looks through quotes, aliases, unions and `Annotated`, but not into a generic's arguments.
    """
    origin, members = get_origin(annotation), get_args(annotation)
    try:
        if get_source_text(annotation) is not None:
            members = (evaluate_annotation(cast(str, annotation), namespace),)
        elif is_alias(alias := origin or annotation):
            members = (get_alias_value(cast(TypeAliasType, alias)),)
        elif origin is Annotated:
            members = (
                members[0],
                *(member for member in members[1:] if not isinstance(member, str)),
            )
        elif origin not in (Union, UnionType):
            annotation_type = alias if isinstance(alias, type) else type(alias)
            return frozenset(base.__name__ for base in annotation_type.__mro__)
    except Exception:
        return frozenset(re.findall(r"\w+", get_source_text(annotation) or ""))
    members = members if depth < _MAX_DEPTH else ()  # an alias can contain itself
    return frozenset().union(*(get_type_names(member, namespace, depth + 1) for member in members))
