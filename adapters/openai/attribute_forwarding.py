"""Copies that read their attributes from the original, so that later changes to it apply."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any


class _ForwardedAttribute:
    """A non-data descriptor, so a value that is set on the copy shadows it."""

    def __set_name__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, copy: Any, owner: type) -> Any:
        try:
            original = copy._original
        except AttributeError:  # a clone has no original
            return self if copy is None else getattr(super(self._owner, copy), self._name)
        return getattr(original, self._name)


def forward_attributes[T](copy: T, original: T, *excluded: str, mixin: type = object) -> T:
    """Make the shallow `copy` read all attributes but those in `excluded` from `original`."""
    names = get_setting_names(original).difference(excluded)
    base: type = type(original)
    copy.__class__ = _get_cached_class(base, mixin, names)
    delegate_settings(original, copy, names)
    return copy


def get_setting_names(original: Any) -> frozenset[str]:
    public = (name for name in vars(original) if not name.startswith("_"))
    return frozenset(field.name for field in dataclasses.fields(original)).union(public)


def delegate_settings(original: object, copy: object, names: frozenset[str]) -> None:
    values = vars(copy)
    for name in (*names, "_derivation"):
        values.pop(name, None)
    values["_original"] = original


def create_delegating_class(
    base: type, mixin: type, names: frozenset[str], **namespace: object
) -> type:
    namespace |= {name: _ForwardedAttribute() for name in names if name not in vars(mixin)}
    if base.__hash__ is None:  # the SDK uses hashable objects as keys, so keep their equality
        namespace["__eq__"] = _is_equal
    bases = (base,) if issubclass(base, mixin) else (mixin, base)
    return type(base.__name__, bases, namespace | {"__module__": base.__module__})


_get_cached_class = cache(create_delegating_class)


def _is_equal(copy: object, other: object) -> bool:
    return _get_original(copy) is _get_original(other)


def _get_original(value: object) -> object:
    while (original := getattr(value, "__dict__", {}).get("_original")) is not None:
        value = original
    return value


def register_derived_attributes(
    copy: object, sources: tuple[str, ...], targets: tuple[str, ...], rebuild: Callable[[Any], Any]
) -> None:
    """Record that `rebuild` computes the copy's `targets` from the original's `sources`."""
    original = vars(copy)["_original"]
    vars(copy)["_derivation"] = (
        [(name, getattr(original, name)) for name in sources],
        targets,
        rebuild,
    )


def refresh_derived_attributes(copy: object) -> None:
    """Rebuild derived attributes whose sources changed, in place because the SDK retains `copy`."""
    values = getattr(copy, "__dict__", {})
    if (derivation := values.get("_derivation")) is None:
        return
    source_values, targets, rebuild = derivation
    refresh_derived_attributes(original := values["_original"])
    for name, value in source_values:
        if getattr(original, name) is not value:
            rebuilt = rebuild(original)
            values.update({target: getattr(rebuilt, target) for target in targets})
            register_derived_attributes(
                copy, tuple(name for name, _ in source_values), targets, rebuild
            )
            return
