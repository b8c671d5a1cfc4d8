"""Scans the tool definitions of a request, and removes what the model must not see."""

import json
import time
from hashlib import sha256
from typing import Any, NamedTuple

from mizan.core import limits
from mizan.core.decision import Decision
from mizan.policy.constraints.declarations import declares_constraints
from mizan.policy.constraints.schemas import strip_constraints

from .formats import ApiFormat, JsonObject, iter_dicts
from .session import SECONDS_PER_DAY, ClientState


class ScannedTool(NamedTuple):
    schema: Any = None
    """The original schema, including its `x-mtg` constraints."""
    description: str | None = None
    scan_refusal: Decision | None = None


class ToolRegistry:
    def __init__(
        self, state: ClientState, api_format: ApiFormat, *, may_have_constraints: bool
    ) -> None:
        self._state, self._guard, self._api_format = state, state.guard, api_format
        self._may_have_constraints = may_have_constraints
        self.by_name: dict[str, ScannedTool] = {}

    def sync_thread_tools(self, request: JsonObject, digest: str | None) -> str | None:
        """Save a thread's tools, or restore them if `request` omits them. Return their digest."""
        tools_json = None
        if "tools" in request:
            tools_json = json.dumps(request["tools"])
            digest = sha256(tools_json.encode()).hexdigest()
        elif digest and (tools_json := self._state.get_value(("tools", digest), is_immutable=True)):
            self.filter_tools({"tools": json.loads(tools_json)})
        # The value is rewritten daily, so that it outlives every thread that refers to it.
        if tools_json and self._state.register_key(
            ("tools", digest, time.time() // SECONDS_PER_DAY)
        ):
            self._state.put_value(
                ("tools", digest), tools_json, limits.CONVERSATION_SECONDS + 2 * SECONDS_PER_DAY
            )
        return digest

    def filter_tools(self, container: JsonObject) -> bool:
        """Remove poisoned tools and `x-mtg` from `container`, and return whether it changed."""
        is_changed = False
        for key in ("tools", "functions"):
            tools = list(iter_dicts(container.get(key)))
            scan_results = [self._scan_tool(tool) for tool in tools]
            is_changed |= any(was_changed for _, was_changed in scan_results)
            allowed_tools = [
                tool
                for tool, (is_allowed, _) in zip(tools, scan_results, strict=True)
                if is_allowed
            ]
            if len(allowed_tools) < len(tools):
                is_changed, container[key] = True, allowed_tools
                for name in () if allowed_tools else (key, "tool_choice", "parallel_tool_calls"):
                    container.pop(name, None)
        return is_changed

    def _scan_tool(self, tool: JsonObject) -> tuple[bool, bool]:
        """Return whether `tool` stays in the request, and whether it was changed."""
        is_namespace = tool.get("type") == "namespace"
        is_changed = is_namespace and self.filter_tools(tool)
        if (parsed_tool := self._api_format.parse_tool(tool)) is None:
            return True, is_changed
        name, definition, key = parsed_tool
        schema, description = definition.get(key), definition.get("description")
        descriptor = {"name": name, "description": description or "", "inputSchema": schema}
        scan_refusal = self._guard.pipeline.scan_descriptor(descriptor)
        earlier_refusal = self.by_name.get(name, ScannedTool()).scan_refusal
        self.by_name[name] = ScannedTool(
            schema, description, earlier_refusal if scan_refusal is None else scan_refusal
        )
        if self._may_have_constraints and isinstance(schema, dict) and declares_constraints(schema):
            is_changed, definition[key] = True, strip_constraints(schema)
        is_emptied = is_namespace and "tools" not in tool
        return (scan_refusal is None or self._guard.rules.is_shadow) and not is_emptied, is_changed
