import json
from pathlib import Path
from typing import get_args

import jsonschema_rs
import pytest

from mizan import PolicyError
from mizan.core.decision import STRICTNESS
from mizan.policy import Source, compile_policy
from mizan.policy.compiler import GLOBAL_LIMIT_KEYS, LIMIT_KEYS, POLICY_KEYS, RULE_KEYS
from mizan.policy.parser import parse
from mizan.policy.result import Per

ROOT = Path(__file__).parents[3]


@pytest.fixture
def schema(cli):
    return json.loads(cli("policy", "schema").out)


def test_schema_lists_every_compiler_key(schema):
    rule, limit = schema["definitions"]["rule"], schema["definitions"]["limit"]
    for part, keys in (
        (schema, POLICY_KEYS),
        (rule, RULE_KEYS),
        (limit, LIMIT_KEYS),
        (schema["definitions"]["globalLimit"], GLOBAL_LIMIT_KEYS),
    ):
        assert set(part["properties"]) == set(keys), "update policy.schema.json"
        assert all(key["description"] for key in part["properties"].values())
    assert rule["properties"]["action"]["enum"] == list(STRICTNESS)
    assert limit["properties"]["per"]["anyOf"][0]["enum"] == [*get_args(Per), "tool"]


@pytest.mark.parametrize("path", ["mizan/cli/starter.yaml", "examples/airline/mizan.yaml"])
def test_real_policies_are_valid(schema, path):
    jsonschema_rs.validate(schema, parse((ROOT / path).read_text(), path).data)


@pytest.mark.parametrize("action", ["allow", "block", "deny"])
@pytest.mark.parametrize("has_id", [{}, {"id": "a"}])
def test_schema_agrees_with_compiler(schema, action, has_id):
    for keys in [
        *({"tool": tool} for tool in ("a", ["a", "b"], [], "", 5)),
        *({"limit": {"calls": 1} | overrides} for overrides in ({}, {"max": 1}, {"window": "1d"})),
        *({"limit": limit} for limit in ({}, {"sum": "args.x"}, {"sum": "args.x", "max": 1.5})),
        *({"expires": duration} for duration in ("2h", "2M", 5)),
        *({"grants": grants} for grants in ({}, {"A": True}, ["A"])),
        *({"limit": {"calls": 1, "per": per}} for per in ("context.tenant", "tenant", "tool", 5)),
        *({"limit": {"calls": 1, "on_exceeded": action}} for action in ("hold", "allow")),
        {"once": "x"},
        {"requires": ["A", "B"]},
        {"approvers": 0},
        {"when": False},
        {"args": {"x": 5}},
        {"acton": "allow"},
    ]:
        policy = {"rules": [{"tool": "t", "action": action, **has_id, **keys}]}
        try:
            compiles = bool(compile_policy(Source(policy)))
        except PolicyError:
            compiles = False
        assert jsonschema_rs.is_valid(schema, policy) == compiles, keys
