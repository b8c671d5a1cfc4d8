"""Reads the rule keys that configure the built-in checks."""

import os
import re
from collections.abc import Mapping
from fnmatch import filter as filter_names
from typing import Any, get_args

from mizan.core.decision import STRICTNESS, Action
from mizan.core.formatting import suggest_spelling
from mizan.policy.checks.findings import FINDINGS, FIXED_FINDINGS
from mizan.policy.checks.settings import Kind, Settings
from mizan.policy.fields import FieldReader, describe_value
from mizan.policy.source import Location

SETTINGS_KEYS = ("kinds", "findings", "read_only", "roots", "hosts")


def read_settings(
    fields: FieldReader, rule: Mapping[str, Any], location: Location
) -> Settings | None:
    if rule.keys().isdisjoint(SETTINGS_KEYS):
        return None
    if not isinstance(read_only := rule.get("read_only", False), bool):
        problem = f"must be true or false, got {describe_value(read_only)}"
        raise fields.build_error((*location, "read_only"), problem)
    kinds = [
        (name, fields.read_choice(kind, item_location, get_args(Kind)))
        for name, kind, item_location in _read_pairs(
            fields, rule, (*location, "kinds"), "{script: shell}"
        )
    ]
    return Settings(
        kinds=tuple(kinds),
        findings=tuple(_read_findings(fields, rule, (*location, "findings")).items()),
        read_only=read_only,
        roots=(_read_roots(fields, rule["roots"], (*location, "roots")),)
        if "roots" in rule
        else (),
        hosts=(_read_hosts(fields, rule["hosts"], (*location, "hosts")),)
        if "hosts" in rule
        else (),
    )


def _read_pairs(
    fields: FieldReader, rule: Mapping[str, Any], location: Location, example: str
) -> list[tuple[str, object, Location]]:
    mapping = rule.get(str(location[-1]), {})
    if not isinstance(mapping, Mapping):
        raise fields.build_type_error(location, f"must be a mapping, such as {example}", mapping)
    return [
        (fields.read_text(name, location), value, (*location, name))
        for name, value in mapping.items()
    ]


def _read_findings(
    fields: FieldReader, rule: Mapping[str, Any], location: Location
) -> dict[str, Action]:
    actions: dict[str, Action] = {}
    pairs = _read_pairs(fields, rule, location, "{url.private: allow}")
    # An exact name overrides a pattern, regardless of their order.
    for name, action, item_location in sorted(pairs, key=lambda pair: pair[0] in FINDINGS):
        if name in FIXED_FINDINGS:
            raise fields.build_error(item_location, "the action of this finding cannot be changed")
        if not (matches := filter_names(FINDINGS.keys() - FIXED_FINDINGS, name.lower())):
            hint = suggest_spelling(name, FINDINGS)
            raise fields.build_error(item_location, f"unknown finding {name!r}. {hint}")
        actions |= dict.fromkeys(
            sorted(matches), fields.read_choice(action, item_location, STRICTNESS)
        )
    return actions


def _read_roots(fields: FieldReader, value: object, location: Location) -> tuple[str, ...]:
    """Resolve relative roots against the policy's directory now, so `chdir` has no effect."""
    file_name = fields.source.find_origin(location)[0].name
    policy_directory = os.path.abspath(os.path.dirname(file_name))  # noqa: PTH100, PTH120
    is_relative = re.compile(r"(?![/\\~%$]|\w:)").match
    return tuple(
        f"{policy_directory}/{root}" if is_relative(root) else root
        for root in fields.read_names(value, location)
    )


def _read_hosts(fields: FieldReader, value: object, location: Location) -> tuple[str, ...]:
    hosts = [host.lower().rstrip(".").strip("[]") for host in fields.read_names(value, location)]
    for host in hosts:
        if "/" in host or host.count(":") == 1 or "*" in host.removeprefix("*."):
            expected = "a host name without a scheme, port or path (example.com, *.example.com)"
            raise fields.build_error(location, f"must be {expected}, got {host!r}")
    return tuple(hosts)
