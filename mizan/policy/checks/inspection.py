"""Finds the arguments that have a known kind, and runs the matching check on each."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from mizan.core import limits
from mizan.core.values import coerce_to_text, get_fields
from mizan.policy.checks import credentials, kinds
from mizan.policy.checks.arguments import ArgumentChecker
from mizan.policy.checks.context import Context, ProtectedPaths
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.kinds import Role
from mizan.policy.checks.names import NAME_CACHE_SIZE
from mizan.policy.checks.patches import list_patched_files
from mizan.policy.checks.settings import Settings
from mizan.policy.checks.tools import classify_tool

_CREDENTIALS = BytesAhoCorasick(list(credentials.FORMATS), MatchKind.LeftmostLongest)
_STEMS = BytesAhoCorasick(kinds.KEY_STEMS, MatchKind.LeftmostFirst)
_REST_OF_KEY = re.compile(rb'[\w -]{0,12}":')

_EDITED_TEXT_KEYS = ("old_string", "new_string")


def inspect_call(
    tool: str,
    args: Mapping[str, Any],
    encoded: bytes,
    settings: Settings,
    protected: ProtectedPaths,
) -> dict[str, str]:
    """Return a mapping from each finding id to the argument that produced it."""
    findings = {}
    for _, start, end in _CREDENTIALS.find_matches_as_indexes(encoded):
        if credentials.is_credential(encoded, start, end):
            findings["credentials.in-arguments"] = ""
            break
    has_settings = settings.kinds or settings.read_only or settings.roots or settings.hosts
    if not (has_settings or is_inspected(tool, *args) or _may_have_nested_role(encoded)):
        return findings
    context = Context(settings, protected)
    try:
        _ArgumentWalker(tool, context).visit_mapping(args, (), 0)
    except (InputTooLarge, RecursionError):
        context.report("checks.too-large")
    return context.findings | findings


def _may_have_nested_role(encoded: bytes) -> bool:
    """Search `encoded` for nested keys, which is much faster than traversing the values."""
    if (start := encoded.find(b'{"', 1)) < 0:
        return False
    stem_matches = _STEMS.find_matches_as_indexes(encoded)
    return any(end > start and _REST_OF_KEY.match(encoded, end) for _, _, end in stem_matches)


@lru_cache(NAME_CACHE_SIZE)
def is_inspected(tool: str, *keys: object) -> bool:
    """Return whether the `tool` name and argument `keys` need any check besides credentials."""
    tool_info = classify_tool(tool)
    is_inspected_by_name = tool_info.is_shell or tool_info.is_patcher or tool_info.is_fetcher
    return is_inspected_by_name or any(
        kinds.infer_role(tool, key) for key in keys if isinstance(key, str)
    )


class _ArgumentWalker:
    def __init__(self, name: str, context: Context) -> None:
        self._name = name
        self._tool = classify_tool(name)
        self._context = context
        self._seen: set[tuple[int, Role | None]] = set()
        self._references: list[object] = []

    def visit_mapping(
        self, fields: Mapping[Any, Any], key_path: tuple[str, ...], depth: int
    ) -> None:
        declared = self._context.settings.kinds
        checker = ArgumentChecker(self._tool, fields, self._context)
        for key, value in fields.items():
            key = key if isinstance(key, str) else ""
            child_path = (*key_path, key)
            declared_kinds = declared and [
                kind for name, kind in declared if name in (key, ".".join(child_path))
            ]
            if not declared_kinds:
                self._visit_value(
                    value, kinds.infer_role(self._name, key), checker, child_path, depth
                )
                continue
            for kind in dict.fromkeys(declared_kinds):
                if kind != "text":
                    role = kinds.build_declared_role(self._name, key, kind)
                    self._visit_value(value, role, checker, child_path, depth, is_declared=True)

    def _visit_value(
        self,
        value: Any,
        role: Role | None,
        checker: ArgumentChecker,
        key_path: tuple[str, ...],
        depth: int,
        is_declared: bool = False,
    ) -> None:
        if value is None or type(value) in (int, float, bool):
            return
        self._context.argument = ".".join(key_path)
        if (text := coerce_to_text(value)) is not None:
            role = role or kinds.infer_role_from_value(
                self._name, key_path[-1], text, self._context.settings
            )
            if role is not None:
                checker.check(text, role, key_path[-1])
            elif (
                self._tool.is_patcher and key_path[-1] not in _EDITED_TEXT_KEYS
            ) or text.lstrip().startswith("*** Begin Patch"):
                for path in list_patched_files(text):
                    checker.check(path, Role("path", False), "")
            return
        if depth > limits.VALUE_DEPTH:
            raise InputTooLarge
        if (id(value), role) in self._seen:
            return
        self._seen.add((id(value), role))
        self._references.append(value)  # prevents a later value from reusing the id
        items: Iterable[Any] = ()
        if (fields := get_fields(value)) is not None:
            self.visit_mapping(fields, key_path, depth + 1)
            if is_declared:
                items = fields.values()
            elif role is not None and role.kind == "path" and key_path[-1].lower() == "files":
                items = fields  # maps file names to contents
        elif not isinstance(value, list | tuple | set | frozenset):
            return
        elif (
            role is not None and role.kind == "shell" and (argv := _parse_argv(value, key_path[-1]))
        ):
            checker.check(argv, role, key_path[-1])
        else:
            items = value
        for item in items:
            self._visit_value(item, role, checker, key_path, depth + 1, is_declared)


def _parse_argv(items: Any, key: str) -> list[str] | None:
    """Return `items` as an argument vector, or None if they are separate commands."""
    words = [str(item) if isinstance(item, int | float) else coerce_to_text(item) for item in items]
    if not words or None in words:
        return None
    first = words[0] or ""
    has_option = any(word and word.startswith("-") for word in words)
    if key.lower() in ("commands", "cmds") and not has_option:
        return None
    return None if " " in first.strip() and not re.match(r"\w:\\", first) else words  # type: ignore[return-value]
