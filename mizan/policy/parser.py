"""Parses YAML or JSON text into a Source.

PyYAML's loader keeps the last of two duplicate keys, reads `no` and `on` as booleans and `0500`
as 320, so this module builds the data from parser events instead.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import yaml

from mizan.core import limits
from mizan.core.errors import PolicyError
from mizan.policy import syntax_diagnostics
from mizan.policy.fields import describe_value_type
from mizan.policy.source import Location, Source, describe_invisible_character

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SCALAR_KEYWORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_BLOCK_STRUCTURE_ERROR = re.compile(r"expected (?:'-' indicator|key|<block end>)")
_QUOTING_HINT = (
    "A value that starts with a quote, * or !, or contains ': ', must be quoted as a whole."
)


class EmptyDocumentError(PolicyError):
    """The text has no document. Callers that parse other files substitute their own message."""


def parse(text: str, name: str, verbatim: Collection[Location] = ()) -> Source:
    """Parse `text`. Items under a location in `verbatim` stay strings, so 3.10 is not 3.1."""
    if name.lower().endswith(".json"):
        text = _convert_json_to_yaml(text, name)
    builder = _SourceBuilder(text, name, verbatim)
    try:
        return builder.build_source()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        lines = text.splitlines()
        line = min(mark.line, len(lines) - 1) if mark else 0
        hint = (
            describe_invisible_character("".join(lines[max(0, line - 3) : line + 1]))
            or _QUOTING_HINT
        )
        if hint == _QUOTING_HINT and _BLOCK_STRUCTURE_ERROR.search(error.problem or ""):
            hint = f"Check the indentation. {hint}"
        if "\t" in lines[line]:
            hint = "Indent with spaces, not tabs."
        raise PolicyError(f"{name}:{line + 1}: not valid YAML: {error.problem}. {hint}") from None
    except yaml.YAMLError as error:
        raise PolicyError(f"{name}: not valid YAML: {' '.join(str(error).split())}") from None


def _convert_json_to_yaml(text: str, name: str) -> str:
    """Replace what JSON allows and YAML does not: tabs and escaped surrogate pairs."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        cause = syntax_diagnostics.diagnose_json_error(error)
        raise PolicyError(f"{name}:{error.lineno}: not valid JSON: {cause}") from None
    except (RecursionError, ValueError):
        raise PolicyError(
            f"{name}: nested too deeply, or contains a number with too many digits"
        ) from None
    return _SURROGATE_PAIR.sub(
        lambda escape: escape[0] if escape[0] == "\\\\" else json.loads(f'"{escape[0]}"'),
        text.replace("\t", " "),
    )


def _parse_scalar(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if any(number.groups()) else int(text)
    return _SCALAR_KEYWORDS.get(text.lower(), text)


class _SourceBuilder:
    def __init__(self, text: str, name: str, verbatim: Collection[Location]) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, _LOADER)
        self._text, self._name, self._verbatim = text, name, verbatim
        self._lines: dict[Location, int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._is_flow_sequence: dict[Location, bool] = {}
        self._node_count = 0

    def build_source(self) -> Source:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                data = self._build_value(event, ())
                if data is not None:
                    documents.append(data)
                if len(documents) > 1:
                    raise self._build_error(
                        event, "a second YAML document; keep one policy in a file"
                    )
        if not documents:
            raise EmptyDocumentError(
                f"{self._name}:1: the policy is empty; `mizan init` writes a starter"
            )
        return Source(documents[0], self._name, self._lines)

    def _build_error(self, event: yaml.Event, problem: str) -> PolicyError:
        return PolicyError(f"{self._name}:{_get_line_number(event)}: {problem}")

    def _build_value(self, event: Any, location: Location) -> Any:
        self._lines.setdefault(location, _get_line_number(event))
        if len(location) > limits.POLICY_DEPTH:
            raise self._build_error(event, f"nested more than {limits.POLICY_DEPTH} deep")
        initial_count = self._node_count
        self._node_count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._build_error(
                    event, f"no anchor is named {event.anchor!r}. {_QUOTING_HINT}"
                )
            value, size = self._anchors[event.anchor]
            self._node_count += size
        elif event.tag:
            raise self._build_error(event, f"{event.tag} is parsed as a YAML tag. {_QUOTING_HINT}")
        elif isinstance(event, yaml.ScalarEvent):
            value = self._build_scalar(event, location)
        elif isinstance(event, yaml.SequenceStartEvent):
            self._is_flow_sequence[location] = bool(event.flow_style)
            value = [
                self._build_value(item, (*location, i))
                for i, item in enumerate(self._iter_member_events())
            ]
        else:
            value = self._build_mapping(location)
        if self._node_count > limits.POLICY_NODES:
            raise self._build_error(event, f"more than {limits.POLICY_NODES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._node_count - initial_count
        return value

    def _build_scalar(self, event: yaml.ScalarEvent, location: Location) -> Any:
        # YAML does not treat a no-break space as whitespace.
        text = event.value if event.style else event.value.strip()
        self._validate_scalar(event, text, location)
        return text if event.style or location[:-1] in self._verbatim else _parse_scalar(text)

    def _validate_scalar(self, event: Any, text: str, location: Location) -> None:
        first_line, last_line = event.start_mark.line, event.end_mark.line
        style = {
            "is_folded": first_line < last_line,
            "in_flow_sequence": self._is_flow_sequence.get(location[:-1], False),
        }
        problem = (
            None
            if event.style
            else syntax_diagnostics.diagnose_plain_value(text, location, **style)
        )
        if not (problem or text.isprintable()):
            problem = syntax_diagnostics.diagnose_hidden_character(
                text, location, self._characters_by_line[first_line : last_line + 1]
            )
        if problem:
            raise Source(None, self._name, {location: first_line + 1}).build_error(
                location, problem
            )

    @cached_property
    def _characters_by_line(self) -> list[set[str]]:
        """The set of characters on each line. It is empty for an ASCII line."""
        return [set() if line.isascii() else set(line) for line in self._text.splitlines()]

    def _iter_member_events(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _build_mapping(self, location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._iter_member_events():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._build_error(
                    event, "a key must be a string, got a list, mapping or alias"
                )
            key = event.value
            self._validate_scalar(event, key, (*location, key))
            if key in mapping:
                first_line = self._lines[(*location, key)]
                raise self._build_error(
                    event, f"duplicate key {key!r}, first given on line {first_line}"
                )
            self._lines[(*location, key)] = _get_line_number(event)
            mapping[key] = self._build_value(next(self._events), (*location, key))
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                line, actual = self._lines[(*location, "<<")], describe_value_type(base)
                raise PolicyError(f"{self._name}:{line}: << must be a mapping, got {actual}")
            mapping = base | mapping
        return mapping


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
