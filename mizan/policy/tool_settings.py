"""Reads the policy's `tools` key, which describes tools and does not allow any call."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from mizan.policy.fields import FieldReader
from mizan.policy.source import Location

if TYPE_CHECKING:
    from mizan.policy.conditions import Condition

TOOL_KEYS = ("failed_when",)
_FAILED_WHEN_VARIABLES = frozenset(("args", "result", "tool"))


class ToolSettings(NamedTuple):
    pattern: str
    failed_when: "Condition"


def read_tool_settings(
    fields: FieldReader, value: object, compile_condition: Callable[[object, Location], "Condition"]
) -> list[ToolSettings]:
    if not isinstance(value, Mapping):
        raise fields.build_type_error(
            ("tools",), "must map each tool's name to its settings", value
        )
    settings = []
    for name, entry in value.items():
        location = ("tools", name)
        (pattern,) = fields.read_names(str(name), location)
        if "failed_when" not in fields.read_mapping(entry, location, TOOL_KEYS):
            continue
        condition = compile_condition(entry["failed_when"], (*location, "failed_when"))
        # Imports and claim checks evaluate it too, and they have no caller or facts.
        if unavailable := condition.variables - _FAILED_WHEN_VARIABLES:
            problem = f"can read only `args`, `result` and `tool`, but reads `{min(unavailable)}`"
            raise fields.build_error((*location, "failed_when"), problem)
        settings.append(ToolSettings(pattern, condition))
    return settings
