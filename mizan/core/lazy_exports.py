"""Exports a package's names without importing their modules, which keeps start-up fast."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def create_lazy_getattr(
    package: str, exports: Mapping[str, str], *, extra: str | None = None
) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package` that imports each name on first use.

    Args:
        package: The package's `__name__`.
        exports: Maps each submodule, or full name of a Mizan module, to the names to export from
            it, separated by spaces.
        extra: The Mizan extra to name in the `ImportError` if a dependency is missing.
    """
    modules = {name: module for module, names in exports.items() for name in names.split()}

    def load_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = modules[name]
        try:
            value = getattr(
                import_module(module if module.startswith("mizan.") else f"{package}.{module}"),
                name,
            )
        except ModuleNotFoundError as error:
            if extra is None:
                raise
            raise ImportError(f"`{name}` needs Mizan's {extra} extra: {error}") from error
        setattr(sys.modules[package], name, value)
        return value

    return load_export
