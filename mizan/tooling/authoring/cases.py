"""Reads a file of test cases. docs/policy-tools.md gives the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from mizan.core.decision import STRICTNESS, Action
from mizan.core.errors import PolicyError
from mizan.engine.call import Call
from mizan.policy.fields import (
    TIME_FORMAT,
    FieldReader,
    describe_value,
    describe_value_type,
    parse_time,
)
from mizan.policy.parser import EmptyDocumentError
from mizan.policy.source import Location, Source, describe_invisible_character
from mizan.receipt.document import Outcome
from mizan.tooling.authoring.loading import read_source

CASE_FILE_SUFFIXES = tuple(
    f".{infix}.{extension}" for infix in ("test", "tests") for extension in ("yaml", "yml", "json")
)

_SCOPE_KEYS = ("user", "agent", "run", "facts", "context", "at")
_CALL_KEYS = ("tool", "args", "result", "outcome", "expect", "rule", "reason", *_SCOPE_KEYS)
_CONTROL_STEP_KEYS = ("approve", "reject", "wait")


class CallStep(NamedTuple):
    location: Location
    call: Call
    facts: list[str]
    result: Any
    outcome: Outcome
    expect: Action
    rule: str | None
    reason: str | None
    time: float | None
    """The time to set the clock to before the call."""


class VoteStep(NamedTuple):
    location: Location
    approves: bool
    approvers: list[str]


class WaitStep(NamedTuple):
    location: Location
    seconds: float


Step = CallStep | VoteStep | WaitStep


class Case(NamedTuple):
    source: Source
    name: str
    steps: list[Step]
    start_time: float | None = None


def find_case_files(policy: Path) -> list[Path]:
    return [
        path
        for suffix in CASE_FILE_SUFFIXES
        if (path := policy.with_name(policy.stem + suffix)).exists()
    ]


def _read_case_source(path: Path) -> Source:
    try:
        return read_source(path)
    except EmptyDocumentError:
        raise PolicyError(f"{path}:1: it is empty, so there are no cases") from None


def is_case_file(path: Path) -> bool:
    """Return whether `path` is a file of test cases rather than a policy."""
    if path.name.endswith(CASE_FILE_SUFFIXES):
        return True
    data = _read_case_source(path).data
    return isinstance(data, list) or (isinstance(data, Mapping) and "cases" in data)


def read_cases(path: Path) -> list[Case]:
    return _CaseReader(_read_case_source(path)).read_cases()


class _CaseReader(FieldReader):
    def read_cases(self) -> list[Case]:
        entries = self.source.data
        location: Location = ()
        if not isinstance(entries, list):
            entries, location = self.read_mapping(entries, (), ["cases"]).get("cases"), ("cases",)
        return [self._parse_case(*entry) for entry in self._get_entries(entries, location, "cases")]

    def _get_entries(
        self, value: object, location: Location, noun: str
    ) -> list[tuple[object, Location]]:
        if not value:
            raise self.build_error(location, f"there are no {noun}")
        if not isinstance(value, list):
            actual = describe_value_type(value)
            raise self.build_error(
                location, f"must be a list, got {actual}. Start each entry with '- '"
            )
        return [(entry, (*location, index)) for index, entry in enumerate(value)]

    def _parse_case(self, entry: object, location: Location) -> Case:
        case = self.read_mapping(entry, location, ("name", "steps", *_CALL_KEYS))
        name = self._get_optional_text(case, "name", location) or ""
        if "steps" not in case:
            if "expect" not in case:
                raise self.build_error(location, "missing required key 'expect' or 'steps'")
            return Case(self.source, name, [self._parse_call(case, location, {})])
        for key in case:
            if key not in ("name", "steps", *_SCOPE_KEYS):
                raise self.build_error((*location, key), "belongs on one of the steps")
        scope = self._parse_scope(case, location)
        entries = self._get_entries(case["steps"], (*location, "steps"), "steps")
        steps = [self._parse_step(*entry, scope) for entry in entries]
        if not any(isinstance(step, CallStep) for step in steps):
            raise self.build_error((*location, "steps"), "makes no call, so it tests nothing")
        return Case(self.source, name, steps, scope.get("at"))

    def _parse_step(self, entry: object, location: Location, scope: Mapping[str, Any]) -> Step:
        step = self.read_mapping(entry, location, (*_CALL_KEYS, *_CONTROL_STEP_KEYS))
        kind = next((key for key in _CONTROL_STEP_KEYS if key in step), None)
        if kind is None:
            return self._parse_call(step, location, scope)
        if len(step) > 1:
            raise self.build_error((*location, kind), "must be a step of its own")
        if kind == "wait":
            return WaitStep(location, self.read_seconds(step[kind], (*location, kind)))
        return VoteStep(location, kind == "approve", self.read_names(step[kind], (*location, kind)))

    def _get_optional_text(
        self, fields: Mapping[str, Any], key: str, location: Location
    ) -> str | None:
        return self.read_text(fields[key], (*location, key)) if key in fields else None

    def _parse_scope(self, fields: Mapping[str, Any], location: Location) -> dict[str, Any]:
        scope: dict[str, Any] = {}
        for key in ("user", "agent", "run"):
            if key in fields:
                value = str(fields[key]) if type(fields[key]) is int else fields[key]
                scope[key] = None if value is None else self.read_text(value, (*location, key))
        if fields.get("facts") not in (None, []):
            scope["facts"] = self.read_names(fields["facts"], (*location, "facts"))
        if "context" in fields:
            if not isinstance(fields["context"], Mapping):
                requirement = "must be a mapping, such as {role: manager}"
                raise self.build_type_error((*location, "context"), requirement, fields["context"])
            scope["context"] = fields["context"]
        if "at" in fields:
            if (time := parse_time(fields["at"])) is None:
                problem = f"must be {TIME_FORMAT}, got {describe_value(fields['at'])}"
                raise self.build_error((*location, "at"), problem)
            scope["at"] = time.timestamp()
        return scope

    def _parse_call(
        self, step: Mapping[str, Any], location: Location, inherited: Mapping[str, Any]
    ) -> CallStep:
        if "tool" not in step:
            raise self.build_error(location, "missing required key 'tool'")
        tool = self.read_text(step["tool"], (*location, "tool"))
        # The default action would block such a name, and the case might pass by accident.
        if hint := describe_invisible_character(tool):
            raise self.build_error((*location, "tool"), f"would match no rule. {hint}")
        args = {} if step.get("args") is None else step["args"]
        if not isinstance(args, Mapping):
            requirement = "must map each argument's name to its value"
            raise self.build_type_error((*location, "args"), requirement, args)
        step_scope = self._parse_scope(step, location)
        scope = {**inherited, **step_scope}
        run_id = scope.get("run") or "test"
        call = Call(tool, args, agent=scope.get("agent"), run_id=run_id, user=scope.get("user"))
        call.context = {**inherited.get("context", {}), **step_scope.get("context", {})}
        return CallStep(
            location,
            call,
            [*inherited.get("facts", ()), *step_scope.get("facts", ())],
            step.get("result"),
            self.read_choice(step.get("outcome", "ok"), (*location, "outcome"), get_args(Outcome)),
            self.read_choice(step.get("expect", "allow"), (*location, "expect"), STRICTNESS),
            self._get_optional_text(step, "rule", location),
            self._get_optional_text(step, "reason", location),
            step_scope.get("at"),
        )
