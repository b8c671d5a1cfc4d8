"""Reads the policy's `extensions` key. Nothing is imported or run until a guard is created."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mizan.policy.fields import FieldReader


class ExtensionSetting(NamedTuple):
    name: str
    events: list[str]
    settings: dict[str, Any]
    location: str
    """The file, line and field path, as a prefix for error messages."""


def read_extensions(fields: FieldReader, value: object) -> list[ExtensionSetting]:
    if not isinstance(value, list | tuple):
        raise fields.build_type_error(("extensions",), "must be a list of '- use: NAME'", value)
    extensions = []
    for index, entry in enumerate(value):
        location = ("extensions", index)
        settings = dict(entry) if isinstance(entry, Mapping) else {"use": entry}
        if "use" not in settings:
            raise fields.build_error(location, "missing required key 'use', the extension's name")
        name = fields.read_text(settings.pop("use"), (*location, "use"))
        events = (
            fields.read_names(settings.pop("events"), (*location, "events"))
            if "events" in settings
            else []
        )
        extensions.append(
            ExtensionSetting(
                name, events, settings, str(fields.build_error(location, "")).rstrip(": ")
            )
        )
    return extensions
