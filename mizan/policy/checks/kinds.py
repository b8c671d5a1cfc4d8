"""Infers from conventional names which arguments are commands, SQL, paths and URLs."""

import re
from functools import lru_cache
from typing import NamedTuple

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.names import NAME_CACHE_SIZE, split_identifier
from mizan.policy.checks.settings import Kind, Settings
from mizan.policy.checks.tools import Access, Tool, classify_tool

_COMMAND_KEYS = build_word_set("command commands cmd cmds argv cmdline commandline")
_PROGRAM_KEYS = build_word_set("program executable binary")
_SHELL_INPUT_KEYS = build_word_set("script input code args chars keys stdin")
_STATEMENT_KEYS = build_word_set("query queries statement statements stmt ddl")
_POSSIBLE_SQL_KEYS = _STATEMENT_KEYS | build_word_set("q input script code text string")
_PATH_KEYS = build_word_set(
    "path paths filepath filepaths pathname filename filenames file files dir directory folder"
)
_SOURCE_KEYS = build_word_set("source src from")
_FILE_TOOL_KEYS = _SOURCE_KEYS | build_word_set("destination dest dst target to name include glob")
_INPUT_KEYS = _SOURCE_KEYS | build_word_set(
    "input template executable python binary interpreter include glob"
)
_OUTPUT_KEYS = build_word_set("output out save destination dest dst")
_URL_KEYS = build_word_set("url urls uri href endpoint link webhook")

KEY_STEMS = sorted(
    convert_case(key).encode()
    for keys in [_COMMAND_KEYS | _STATEMENT_KEYS | _PATH_KEYS | _URL_KEYS | {"sql"}]
    for key in keys
    if not any(key != other and key.startswith(other) for other in keys)
    for convert_case in (str.lower, str.title, str.upper)
)
"""Every key that gives a nested value a kind, on any tool, contains one of these stems."""

_WHOLE_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*+://\S*+\s*", re.IGNORECASE)
_ESCAPING_PATH = re.compile(r"(?:/|~/|\.\./)\S*")


class Role(NamedTuple):
    kind: Kind
    is_certain: bool
    access: Access = "write"
    is_access_ambiguous: bool = False
    """The tool name implies neither reading nor writing, so a sibling argument may decide."""
    alternative: "Role | None" = None
    """A second role to check the argument under."""


_MAY_BE_SHELL = Role("shell", False)


@lru_cache(NAME_CACHE_SIZE)
def infer_role(tool_name: str, key: str) -> Role | None:
    tool, parts = classify_tool(tool_name), split_identifier(key)
    if not parts:
        return None
    return (
        _infer_sql_role(tool, parts)
        or _infer_shell_role(tool, parts)
        or _infer_path_or_url_role(tool, parts)
    )


def _infer_sql_role(tool: Tool, parts: list[str]) -> Role | None:
    last = parts[-1]
    if tool.only_analyzes_sql:
        return None
    if last == "sql" or (parts[0] == "sql" and last in _POSSIBLE_SQL_KEYS):
        return Role("sql", tool.is_database)
    if last in _STATEMENT_KEYS and tool.may_run_sql:
        return Role("sql", tool.is_database)
    if not tool.is_database:
        return None
    if last in _COMMAND_KEYS:
        return Role("sql", "sql" in tool.words, alternative=_MAY_BE_SHELL)
    return Role("sql", False) if last in _POSSIBLE_SQL_KEYS else None


def _infer_shell_role(tool: Tool, parts: list[str]) -> Role | None:
    joined_key = "".join(parts)
    if parts[-1] in _COMMAND_KEYS or joined_key in _COMMAND_KEYS:
        return Role("shell", tool.is_shell)
    if joined_key in _SHELL_INPUT_KEYS and tool.may_be_shell:
        return Role("shell", tool.is_shell)
    if joined_key in ("args", "arguments") and tool.program:
        return _MAY_BE_SHELL
    if joined_key in ("script", "code", *_PROGRAM_KEYS) and (
        tool.is_executor or "interpreter" in tool.words
    ):
        return _MAY_BE_SHELL
    return None


def _infer_path_or_url_role(tool: Tool, parts: list[str]) -> Role | None:
    joined_key, last = "".join(parts), parts[-1]
    is_search_pattern = joined_key in ("pattern", "glob", "include") and tool.has_any(
        build_word_set("glob grep")
    )
    if (
        last in _PATH_KEYS
        or joined_key in _PATH_KEYS
        or (tool.is_file_tool and joined_key in _FILE_TOOL_KEYS)
    ):
        is_access_ambiguous = tool.access is None or tool.has_any(build_word_set("editor tool"))
        return Role("path", False, _infer_path_access(tool, parts), is_access_ambiguous)
    if is_search_pattern and (joined_key != "pattern" or "grep" not in tool.words):
        return Role("path", False, "read")
    if last in _URL_KEYS or (
        tool.is_fetcher and joined_key in ("host", "website", "site", "address")
    ):
        path = Role("path", False, _infer_path_access(tool, parts)) if tool.is_file_tool else None
        is_certain = joined_key in ("url", "urls") and tool.is_fetcher
        return Role("url", is_certain, alternative=path if joined_key == "uri" else None)
    return None


def _infer_path_access(tool: Tool, parts: list[str]) -> Access:
    if parts[:1] and parts[0] in _OUTPUT_KEYS:
        return "write"
    if not _SOURCE_KEYS.isdisjoint(parts) and tool.has_any(build_word_set("move mv rename")):
        return "move"
    if not _SOURCE_KEYS.isdisjoint(parts) and tool.has_any(build_word_set("copy cp")):
        return "copy"
    if not _INPUT_KEYS.isdisjoint(parts) and tool.access not in ("delete", "delete-tree"):
        return "read"
    # A tool whose name implies no access type is assumed to write.
    return "read" if tool.is_shell else tool.access or "write"


def infer_role_from_value(tool_name: str, key: str, text: str, settings: Settings) -> Role | None:
    """Infer a role from `text`. A rule that limits SQL, hosts or paths implies such arguments."""
    if (settings.hosts or classify_tool(tool_name).is_fetcher) and _WHOLE_URL.fullmatch(text):
        return Role("url", bool(settings.hosts))
    if settings.roots and _ESCAPING_PATH.fullmatch(text):
        return build_declared_role(tool_name, key, "path")
    if settings.read_only and not _POSSIBLE_SQL_KEYS.isdisjoint(split_identifier(key)[-1:]):
        return Role("sql", True)
    return None


def build_declared_role(tool_name: str, key: str, kind: Kind) -> Role:
    tool = classify_tool(tool_name)._replace(is_shell=False)
    return Role(kind, True, _infer_path_access(tool, split_identifier(key)))
