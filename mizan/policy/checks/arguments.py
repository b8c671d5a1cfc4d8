"""Checks one argument, taking its sibling arguments into account."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

from mizan.core.values import coerce_to_text
from mizan.core.word_sets import build_word_set
from mizan.policy.checks.context import Context
from mizan.policy.checks.kinds import Role
from mizan.policy.checks.tools import Access, Tool, infer_access

_WORKING_DIRECTORY_KEYS = build_word_set("cwd workdir workingdirectory workingdir")
_DIRECTORY_KEYS = build_word_set("directory dir dirpath folder")
_NAME_KEYS = build_word_set("filename name")
_PARENT_KEYS = {
    **dict.fromkeys(_NAME_KEYS, _DIRECTORY_KEYS),
    **dict.fromkeys(("glob", "pattern", "include"), build_word_set("path")),
}
_SOURCE_KEYS = build_word_set("source src from sourcepath srcpath")
_TARGET_KEYS = build_word_set("destination dest dst target to destinationpath destpath targetpath")
_COMMAND_KEYS = build_word_set("command cmd program executable binary")
_OPERATION_KEYS = ("command", "operation", "action", "type", "mode")
_WRITING_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+[bt]?")
_SHELL_LANGUAGES = build_word_set("bash sh shell zsh shellscript powershell pwsh")
_INTERPRETERS = {"python": "python", "javascript": "node", "node": "node", "ruby": "ruby"}
_ROUTE = re.compile(r"(?!/+(?:etc|usr|var|bin|sbin|root|proc|dev/[a-z]d)(?:/|$))[\w/ -]*|\.")


@cache
def _load_check_module(name: str) -> ModuleType:
    """Import a check module on first use, because the SQL parser is slow to load."""
    return import_module(f"mizan.policy.checks.{name}")


class ArgumentChecker:
    """Checks the values of one mapping in a call's arguments."""

    def __init__(self, tool: Tool, fields: Mapping[Any, Any], context: Context) -> None:
        self._tool = tool
        self._fields = fields
        self._context = context

    @cached_property
    def _normalized_fields(self) -> dict[str, Any]:
        return {
            _normalize_key(key): value
            for key, value in self._fields.items()
            if isinstance(key, str)
        }

    def _get_sibling_text(self, keys: frozenset[str]) -> str | None:
        if len(self._fields) < 2:
            return None
        return next(
            (
                coerce_to_text(self._normalized_fields[key])
                for key in sorted(keys & {*self._normalized_fields})
            ),
            None,
        )

    def check(self, value: str | list[str], role: Role, key: str) -> None:
        context = self._context
        context.is_certain = role.is_certain
        context.consume_budget(
            len(value) if isinstance(value, str) else sum(map(len, value)) + len(value)
        )
        if role.kind == "shell":
            self._check_command(value, _normalize_key(key))
        elif not isinstance(value, str):
            return
        elif role.kind == "sql":
            _load_check_module("sql.entry").check_sql(
                value, context, may_be_prose=not role.is_certain
            )
        elif role.kind == "url":
            self._check_url(value, _normalize_key(key))
        else:
            self._check_path(value, role, _normalize_key(key))
        if role.alternative is not None:
            self.check(value, role.alternative, key)

    def _check_command(self, value: str | list[str], key: str) -> None:
        tool, powershell = self._tool, self._tool.is_powershell
        if key in ("args", "arguments"):
            if self._get_sibling_text(_COMMAND_KEYS) is not None:
                return  # they were checked with the command
        elif key in ("code", "script") and not self._context.is_certain:
            declared_language = (
                self._get_sibling_text(build_word_set("language lang")) or ""
            ).lower()
            language = declared_language or next(
                (name for name in _INTERPRETERS if name in tool.words), ""
            )
            if language in _INTERPRETERS and isinstance(value, str):
                value = [_INTERPRETERS[language], "-c" if language == "python" else "-e", value]
            elif language not in _SHELL_LANGUAGES and (language or key == "code"):
                return
            self._context.is_certain = language in _SHELL_LANGUAGES
            powershell |= language in ("powershell", "pwsh")
        elif isinstance(value, str) and len(self._fields) > 1:
            extra_arguments = self._normalized_fields.get("args") or self._normalized_fields.get(
                "arguments"
            )
            if isinstance(extra_arguments, list | tuple):
                extra_arguments = shlex.join(coerce_to_text(word) or "" for word in extra_arguments)
            value = f"{value} {extra_arguments}" if isinstance(extra_arguments, str) else value
        directory = self._get_sibling_text(_WORKING_DIRECTORY_KEYS | _DIRECTORY_KEYS)
        check = _load_check_module("shell.entry").check_command
        check(value, self._context, directory, powershell=powershell)
        if (program := tool.program) is not None:
            words = f"{program} {value}" if isinstance(value, str) else [program, *value]
            check(words, self._context, directory, powershell=powershell)

    def _check_url(self, value: str, key: str) -> None:
        tool = self._tool
        if key == "uri" and not tool.is_fetcher and value[:5].lower() == "file:":
            self._check_path(value, Role("path", False, tool.access or "write"), key)
            return
        # A link in a ticket or note is stored, not fetched.
        is_followed = (
            tool.is_fetcher or self._context.is_certain or not key.endswith(("link", "href"))
        )
        _load_check_module("urls").check_url(value, self._context, may_be_private=not is_followed)

    def _check_path(self, value: str, role: Role, key: str) -> None:
        tool, check = self._tool, _load_check_module("path_arguments").check_path
        may_be_route = tool.has_non_file_paths and not (
            role.is_certain or self._context.settings.roots
        )
        if may_be_route and _ROUTE.fullmatch(value):
            return
        access, directory = (
            self._resolve_access(role),
            self._get_sibling_text(_WORKING_DIRECTORY_KEYS),
        )
        if key in _DIRECTORY_KEYS and self._get_sibling_text(_NAME_KEYS):
            access = "read"  # it is only the parent of the named file
        elif key in _PARENT_KEYS and (parent := self._get_sibling_text(_PARENT_KEYS[key])):
            value = posixpath.join(parent, value)
        elif key in _TARGET_KEYS and (source := self._get_sibling_text(_SOURCE_KEYS)):
            # If the target is a directory, the source keeps its base name inside it.
            destination = posixpath.join(value, posixpath.basename(source.rstrip("/")))
            check(destination, access, self._context, directory)
        check(value, access, self._context, directory)

    def _resolve_access(self, role: Role) -> Access:
        """Refine `role.access`: a read-write tool may have an operation argument."""
        access = role.access
        for key in _OPERATION_KEYS:
            if isinstance(value := self._fields.get(key), str) and len(value) < 32:
                declared_access = infer_access(value)
                if declared_access in ("delete", "delete-tree"):
                    access = declared_access
                elif key == "mode" and access == "read" and _WRITING_MODE.fullmatch(value):
                    return "write"
                elif (
                    declared_access == "read"
                    and key in _OPERATION_KEYS[:3]
                    and role.is_access_ambiguous
                ):
                    return declared_access
        return "delete-tree" if access == "delete" and self._fields.get("recursive") else access


def _normalize_key(key: str) -> str:
    return key.lower().replace("_", "")
