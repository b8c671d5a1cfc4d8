"""Loads the extensions that a policy names from the entry points of installed packages."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mizan.core.annotations import get_signature
from mizan.core.errors import PolicyError
from mizan.core.formatting import suggest_spelling
from mizan.engine.events import Events
from mizan.engine.pipeline.rule_set import ExtensionChecks
from mizan.policy.extension_settings import ExtensionSetting

ENTRY_POINT_GROUP = "mizan.extensions"

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def load_extensions(settings: Iterable[ExtensionSetting], events: Events | None) -> ExtensionChecks:
    """Instantiate extensions. With no `events`, as in a dry run, skip those that only listen."""
    extension_checks = ExtensionChecks()
    for setting in settings:
        with _raise_as_policy_error(setting):
            _add_extension(extension_checks, _load_factory(setting.name), setting, events)
    return extension_checks


def validate_extensions(settings: Iterable[ExtensionSetting]) -> None:
    for setting in settings:
        with _raise_as_policy_error(setting):
            get_signature(_load_factory(setting.name)).bind(**setting.settings)


@contextmanager
def _raise_as_policy_error(setting: ExtensionSetting) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (
            error
            if isinstance(error, ValueError | TypeError)
            else f"{type(error).__name__}: {error}"
        )
        raise PolicyError(f"{setting.location}: {setting.name}: {cause}") from error


def _add_extension(
    extension_checks: ExtensionChecks,
    factory: Callable[..., Any],
    setting: ExtensionSetting,
    events: Events | None,
) -> None:
    may_check = (
        not isinstance(factory, type) or hasattr(factory, "before") or hasattr(factory, "after")
    )
    if events is None and not may_check:
        return
    extension = factory(**_expand_variables(setting.settings))
    before, after, listen = (
        getattr(extension, name, None) for name in ("before", "after", "listen")
    )
    if not (before or after or listen):
        raise ValueError("the extension must define `before`, `after` or `listen`")
    if setting.events and not listen:
        raise ValueError("`events` is set, but the extension does not define `listen`")
    extension_checks.checks += [before] if before else []
    extension_checks.result_checks += [after] if after else []
    if listen and events is not None:
        events.on(setting.events or getattr(extension, "events", "*"), listen)


def _load_factory(name: str) -> Any:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    matches = {
        entry_point.value: entry_point for entry_point in installed if entry_point.name == name
    }
    if not matches:
        raise ValueError(
            f"no installed package has this extension. {suggest_spelling(name, installed.names)}"
        )
    if len(matches) > 1:
        raise ValueError(
            f"several installed packages define this extension: {', '.join(sorted(matches))}; "
            "uninstall all but one"
        )
    return matches.popitem()[1].load()


def _expand_variables(value: Any) -> Any:
    """Replace each `${NAME}` with its environment variable, so a policy need hold no secret."""
    if isinstance(value, str):
        return _VARIABLE.sub(_read_variable, value)
    if isinstance(value, dict):
        return {key: _expand_variables(item) for key, item in value.items()}
    return list(map(_expand_variables, value)) if isinstance(value, list | tuple) else value


def _read_variable(match: re.Match[str]) -> str:
    if not (value := os.environ.get(match[1], "").strip()):
        raise ValueError(f"the environment variable {match[1]} is not set")
    return value
