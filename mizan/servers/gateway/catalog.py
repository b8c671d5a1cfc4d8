"""Filters a server's listings, removing the descriptors that the policy or scanner withholds."""

from typing import Any

from mizan.core.decision import Decision
from mizan.engine.guard import Guard
from mizan.mcpscan.scanner import get_descriptor_name, get_sibling_names
from mizan.servers.gateway.messages import Message

RESULT_KEY_BY_METHOD = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_HANDSHAKE_METHODS = ("initialize", "server/discover")


class Catalog:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.tools: dict[str, dict[str, Any]] = {}
        self.withheld: dict[str, Decision] = {}

    def clear_tools(self) -> None:
        self.tools.clear()

    def filter_response(self, method: str | None, response: Message) -> Message:
        result = response.result
        if method in _HANDSHAKE_METHODS and (instructions := result.get("instructions")):
            if self._should_withhold({"name": "(instructions)", "instructions": instructions}):
                return response.replace_members(
                    result={k: v for k, v in result.items() if k != "instructions"}
                )
        elif isinstance(
            descriptors := result.get(key := RESULT_KEY_BY_METHOD.get(method or "", "")), list
        ):
            siblings = get_sibling_names(descriptors) if key == "tools" else ()
            visible = [
                descriptor
                for descriptor in descriptors
                if self._admit_descriptor(key, descriptor, siblings)
            ]
            # The filtered list depends on this guard, so a shared cache must not store it.
            cache_scope = {"cacheScope": "private"} if "cacheScope" in result else {}
            if len(visible) < len(descriptors):
                return response.replace_members(result=result | {key: visible} | cache_scope)
        return response

    def _should_withhold(self, descriptor: object) -> bool:
        return (
            self._guard.pipeline.scan_descriptor(descriptor) is not None
            and not self._guard.rules.is_shadow
        )

    def _admit_descriptor(self, key: str, descriptor: Any, siblings: Any) -> bool:
        if key != "tools" or not isinstance(descriptor, dict):
            return not self._should_withhold(descriptor)
        name = get_descriptor_name(descriptor)
        self.tools[name] = descriptor
        self.withheld.pop(name, None)
        if (refusal := self._guard.pipeline.scan_descriptor(descriptor, siblings)) is not None:
            self.withheld[name] = refusal
        return self._guard.rules.is_shadow or (
            refusal is None and self._guard.policy.may_admit(name)
        )
