"""Validates and compiles policy data. Any error fails the load."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mizan.core.catalog import rules as messages
from mizan.core.decision import STRICTNESS, Decision
from mizan.policy.check_settings import SETTINGS_KEYS, read_settings
from mizan.policy.claim_settings import read_claim_settings
from mizan.policy.extension_settings import read_extensions
from mizan.policy.fields import FieldReader, describe_value_type
from mizan.policy.limit_settings import LIMIT_KEYS, read_limit
from mizan.policy.policy import Policy
from mizan.policy.result import Grant
from mizan.policy.rules import Limit, Rule
from mizan.policy.source import Location, Source
from mizan.policy.tool_settings import read_tool_settings

if TYPE_CHECKING:
    from mizan.policy.conditions import Condition
    from mizan.policy.requirements import Reasoner, Requirement
    from mizan.policy.schemas import ArgumentSchema


POLICY_KEYS = (
    "default",
    "mode",
    "include",
    "vars",
    "rules",
    "limits",
    "tools",
    "axioms",
    "approvable",
    "declarable",
    "certificates",
    "claims",
    "accept_findings",
    "extensions",
)
_ALLOW_OR_HOLD_KEYS = (
    "requires",
    "limit",
    "once",
    "grants",
    "approvers",
    "expires",
    *SETTINGS_KEYS,
)
RULE_KEYS = ("id", "tool", "when", "args", "action", "reason", *_ALLOW_OR_HOLD_KEYS)
GLOBAL_LIMIT_KEYS = ("id", "tool", "when", *LIMIT_KEYS, "approvers", "expires")
_DEFAULT_REASONS = {
    "allow": messages.DEFAULT_ALLOW,
    "hold": messages.DEFAULT_HOLD,
    "block": messages.DEFAULT_BLOCK,
}
_RULE_REASONS = {
    "allow": messages.RULE_ALLOWS,
    "hold": messages.RULE_HOLDS,
    "block": messages.RULE_BLOCKS,
}


def compile_policy(source: Source) -> Policy:
    """Validate and compile a policy.

    Args:
        source: The policy data, with the file name and line numbers for error messages.

    Returns:
        The compiled policy.

    Raises:
        PolicyError: `source` is invalid. The message names the file, line and field.
    """
    policy = _Compiler(source).build_policy()
    policy.path = Path(source.name) if source.lines else None
    policy.included_paths = source.included_paths
    return policy


class _Compiler(FieldReader):
    """CEL, JSON Schema and the prover are each imported only for a policy that uses them."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._data = self.read_mapping(source.data, (), POLICY_KEYS)
        if "include" in self._data:
            raise self.build_error(("include",), "is not resolved; load the policy with `Guard`")
        self._constants = self._data.get("vars") or {}
        if not isinstance(self._constants, Mapping):
            requirement = "must map each name to its value, such as {refund_max: 500}"
            raise self.build_type_error(("vars",), requirement, self._constants)
        self._conditions: dict[tuple[str, bool], Condition] = {}

    def build_policy(self) -> Policy:
        data, digest = self._data, self._compute_digest()
        default = self.read_choice(data.get("default", "block"), ("default",), STRICTNESS)
        mode = self.read_choice(data.get("mode", "enforce"), ("mode",), ("enforce", "shadow"))
        rules: dict[str, Rule] = {}
        for key, compile_entry in (("rules", self._compile_rule), ("limits", self._compile_limit)):
            for index, entry in enumerate(self._read_entries(key)):
                rule = compile_entry(entry, (key, index))
                if (first := rules.setdefault(rule.id, rule)) is not rule:
                    problem = f"duplicate id {rule.id!r}, first used by {self._describe(first)}"
                    raise self.build_error((key, index, "id"), problem)
        reasoner = None
        if (
            data.get("axioms")
            or data.get("approvable")
            or any(rule.requires for rule in rules.values())
        ):
            reasoner = self._reasoner
            reasoner.grantable = frozenset(
                grant.fact for rule in rules.values() for grant in rule.grants
            )
        policy = Policy(
            list(rules.values()),
            Decision(default, None, _DEFAULT_REASONS[default]),
            shadow=mode == "shadow",
            digest=digest,
            reasoner=reasoner,
            claims=read_claim_settings(self, data.get("claims", {})),
            tools=read_tool_settings(
                self, data.get("tools") or {}, partial(self._compile_condition, has_result=True)
            ),
        )
        declarable = self.read_texts(data.get("declarable") or [], ("declarable",))
        policy.declarable = frozenset(self._read_fact(*declaration) for declaration in declarable)
        if reasoner is not None and (overlap := policy.declarable & reasoner.approvable):
            raise self.build_error(
                ("declarable",),
                f"{min(overlap)} is also in `approvable`: an agent would approve itself",
            )
        if "certificates" in data:
            policy.certificate_seconds = self.read_seconds(data["certificates"], ("certificates",))
        policy.accepted_findings = self._read_accepted_findings(
            data.get("accept_findings", {}), ("accept_findings",)
        )
        policy.extensions = read_extensions(self, data.get("extensions") or [])
        return policy

    def _read_entries(self, key: str) -> Sequence[object]:
        entries = [] if self._data.get(key) is None else self._data[key]
        if not isinstance(entries, list | tuple):
            actual, noun = describe_value_type(entries), key.removesuffix("s")
            raise self.build_error(
                (key,), f"must be a list, got {actual}. Start each {noun} with '- '"
            )
        return entries

    def _describe(self, rule: Rule) -> str:
        source, (key, *indexes) = self.source.find_origin(rule.location)
        suffix = f" of {source.name}" if self.source.origins else ""
        return f"{key}{''.join(f'[{index}]' for index in indexes)}{suffix}"

    def _build_default_id(self, location: Location) -> str:
        """An included rule is numbered in its own file, so that other files do not renumber it."""
        source, origin = self.source.find_origin(location)
        number = origin[1] + 1 if len(origin) > 1 and isinstance(origin[1], int) else 1
        if source.name == self.source.name:
            return f"rule-{number}"
        directory = Path(self.source.name).resolve().parent
        return f"{os.path.relpath(source.name, directory)}:rule-{number}"

    def _read_accepted_findings(
        self, value: object, location: Location
    ) -> list[tuple[str, list[str]]]:
        if not isinstance(value, Mapping):
            requirement = "must map tools to rule ids, such as {ssh_*: [R-EXFIL-001]}"
            raise self.build_type_error(location, requirement, value)
        return [(str(tool), self.read_names(value[tool], (*location, tool))) for tool in value]

    def _compute_digest(self) -> str:
        """Hash the data, so that comments, layout and file format do not affect the digest."""
        try:
            text = json.dumps(
                self._data,
                sort_keys=True,
                separators=(",", ":"),
                ensure_ascii=False,
                allow_nan=False,
                default=dict,
            )
            return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        except (TypeError, ValueError, RecursionError) as error:
            raise self.build_error((), f"must contain only JSON data: {error}") from None

    def _compile_rule(self, entry: object, location: Location) -> Rule:
        rule = self.read_mapping(entry, location, RULE_KEYS)

        def read_optional[T](key: str, reader: Callable[[Any, Location], T], fallback: T) -> T:
            return reader(rule[key], (*location, key)) if key in rule else fallback

        for key in ("tool", "action"):
            if key not in rule:
                raise self.build_error(location, f"missing required key {key!r}")
        action = self.read_choice(rule["action"], (*location, "action"), STRICTNESS)
        for key in _ALLOW_OR_HOLD_KEYS:
            if key in rule and action == "block":
                problem = "is valid only on a rule that allows or holds, but `action` is block"
                raise self.build_error((*location, key), problem)
            if key in rule and key in ("limit", "once") and "id" not in rule:
                problem = "is stored by rule id, but this rule has none; give it an `id`"
                raise self.build_error((*location, key), problem)
        rule_id = read_optional("id", self.read_text, "") or self._build_default_id(location)
        reason = read_optional("reason", self.read_text, "")
        # With `requires`, the reason explains a refusal, so an allowed call does not use it.
        has_reason = reason and not (action == "allow" and "requires" in rule)
        message = reason if has_reason else _RULE_REASONS[action].format(rule_id=rule_id)
        return Rule(
            id=rule_id,
            location=location,
            tools=read_optional("tool", self.read_names, []),
            decision=Decision(action, rule_id, message),
            reason=reason,
            when=read_optional("when", self._compile_condition, None),
            schemas=read_optional("args", self._compile_schemas, []),
            requires=read_optional("requires", self._compile_requirement, None),
            limit=read_optional("limit", self._compile_rule_limit, None),
            once=read_optional("once", self.read_names, []),
            grants=read_optional("grants", self._compile_grants, ()),
            settings=read_settings(self, rule, location),
            **self._read_approval_settings(rule, location),
        )

    def _compile_field[T](self, location: Location, factory: Callable[..., T], *args: Any) -> T:
        try:
            return factory(*args)
        except ValueError as error:
            raise self.build_error(location, str(error)) from None

    def _compile_condition(
        self, value: object, location: Location, has_result: bool = False
    ) -> "Condition":
        from mizan.policy.conditions import Condition

        if not isinstance(value, str | bool | None):
            requirement = "must be one CEL expression, such as args.amount > 500"
            raise self.build_type_error(location, requirement, value)
        text = json.dumps(value) if isinstance(value, bool) else self.read_text(value, location)
        if (text, has_result) not in self._conditions:
            self._conditions[text, has_result] = self._compile_field(
                location, Condition, text, self._constants, has_result
            )
        return self._conditions[text, has_result]

    def _compile_schemas(self, value: object, location: Location) -> list["ArgumentSchema"]:
        from mizan.policy.schemas import ArgumentSchema

        requirement = "must map each argument's name to its JSON Schema"
        if not isinstance(value, Mapping):
            raise self.build_type_error(location, requirement, value)
        if value.get("type") == "object":
            problem = f"{requirement}, got an object schema. Use the contents of its `properties`"
            raise self.build_error(location, problem)
        return [ArgumentSchema(name, self.source, (*location, name), value[name]) for name in value]

    def _compile_expression[T](
        self, factory: Callable[..., T], value: object, location: Location
    ) -> T:
        text = self.read_text(value, location)
        return self._compile_field(location, factory, text, self._constants)

    def _compile_rule_limit(self, value: object, location: Location) -> Limit:
        limit = self.read_mapping(value, location, LIMIT_KEYS)
        return read_limit(self, limit, location, self._compile_expression)

    def _compile_limit(self, value: object, location: Location) -> Rule:
        entry = self.read_mapping(value, location, GLOBAL_LIMIT_KEYS)
        if "id" not in entry:
            raise self.build_error(location, "missing required key 'id', under which it is stored")
        limit_id = self.read_text(entry["id"], (*location, "id"))
        limit = read_limit(self, entry, location, self._compile_expression)
        if limit.on_exceeded != "hold" and (keys := entry.keys() & {"approvers", "expires"}):
            raise self.build_error((*location, min(keys)), "is valid only with `on_exceeded: hold`")
        when = entry.get("when")
        return Rule(
            id=limit_id,
            location=location,
            tools=self.read_names(entry.get("tool", "*"), (*location, "tool")),
            decision=Decision("allow", limit_id, messages.WITHIN_LIMIT.format(rule_id=limit_id)),
            when=self._compile_condition(when, (*location, "when")) if "when" in entry else None,
            limit=limit,
            admits=False,
            **self._read_approval_settings(entry, location),
        )

    def _read_approval_settings(self, entry: Mapping[str, Any], location: Location) -> Any:
        settings: dict[str, object] = {}
        if "approvers" in entry:
            settings["approvers"] = self.read_count(entry["approvers"], (*location, "approvers"), 1)
        if "expires" in entry:
            settings["expires"] = self.read_seconds(entry["expires"], (*location, "expires"))
        return settings

    def _compile_grants(self, value: object, location: Location) -> tuple[Grant, ...]:
        requirement = "must map each fact to a condition, such as {Verified: true}"
        if not isinstance(value, Mapping):
            raise self.build_type_error(location, requirement, value)
        if not value:
            raise self.build_error(location, f"{requirement}, got an empty mapping")
        return tuple(
            Grant(
                self._read_fact(fact, (*location, fact)),
                self._compile_condition(when, (*location, fact), True),
            )
            for fact, when in value.items()
        )

    def _read_fact(self, name: object, location: Location) -> str:
        from mizan.logic.syntax import is_fact_name

        if not is_fact_name(fact := self.read_text(name, location)):
            raise self.build_error(
                location, f"must be a fact name, such as CustomerVerified, got {fact!r}"
            )
        return fact

    def _compile_requirement(self, value: object, location: Location) -> "Requirement":
        from mizan.policy.requirements import Requirement

        parts = [text for text, _ in self.read_texts(value, location)]
        if not parts:
            raise self.build_error(location, "must have at least one formula, got an empty list")
        goal = parts[0] if len(parts) == 1 else " & ".join(f"({part})" for part in parts)
        return self._compile_field(location, Requirement, goal, self._reasoner)

    @cached_property
    def _reasoner(self) -> "Reasoner":
        from mizan.logic.deadline import Undecided
        from mizan.logic.syntax import parse
        from mizan.policy.requirements import Reasoner

        axioms = self.read_texts(self._data.get("axioms") or [], ("axioms",))
        for axiom, location in axioms:
            self._compile_field(location, parse, axiom)
        approvable = self.read_texts(self._data.get("approvable") or [], ("approvable",))
        reasoner = Reasoner(
            [text for text, _ in axioms], [self._read_fact(*entry) for entry in approvable]
        )
        try:
            if not reasoner.theory.consistent(()):
                raise self.build_error(("axioms",), "contradict one another")
        except Undecided:
            raise self.build_error(
                ("axioms",), "the consistency check timed out; simplify them"
            ) from None
        return reasoner
