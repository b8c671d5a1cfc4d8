"""Classifies a tool by its name."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.names import NAME_CACHE_SIZE, split_identifier

Access = Literal["read", "copy", "write", "delete", "delete-tree", "move"]

_SHELLS = build_word_set("bash sh zsh powershell pwsh subprocess")
_RUN_VERBS = build_word_set("run exec execute start launch")
_RUN_OBJECTS = build_word_set("command commands cmd process terminal shell")
_STDIN_WORDS = build_word_set("stdin tmux sendkeys")
_SHELL_QUALIFIERS = build_word_set(
    "a in on shell terminal system os cli local remote ssh background async long running tool "
    "linux unix windows interactive sandbox container new session write to send input"
)
_DATABASES = build_word_set(
    "sql db database postgres postgresql pg psql mysql mariadb sqlite mssql sqlserver oracledb "
    "bigquery snowflake redshift duckdb clickhouse athena trino presto databricks supabase"
)
# A query to one of these may be prose, or another language than SQL.
_NON_SQL_WORDS = build_word_set(
    "search find lookup ask generate to nl text natural vector semantic graph knowledge notion "
    "mongo mongodb redis elastic neo4j dynamo dynamodb cosmos influx firestore firebase"
)
_SQL_EXECUTION_WORDS = build_word_set(
    "query execute exec oracle migration migrate statement ddl dml"
)
_SQL_ANALYSIS_VERBS = build_word_set("format lint validate parse translate transpile")
_FILE_WORDS = build_word_set("file files dir directory folder path fs filesystem move copy rename")
_DIRECTORY_WORDS = build_word_set("dir directory folder tree rmdir rmtree recursive")
_NON_FILE_WORDS = build_word_set(
    "page pageview route redirect endpoint api note bookmark cart email mail message object bucket "
    "s3 dropbox drive"
)
_FETCH_WORDS = build_word_set(
    "fetch http browse browser navigate scrape crawl request curl download webfetch"
)
_READ_WORDS = build_word_set(
    "read get list ls view cat show open load search find grep glob stat info tree head tail diff "
    "inspect analyze analyse parse check lint count summarize summarise describe query scan "
    "upload send attach import fetch request http api preview watch exists browse navigate "
    "status usage logs tests hover"
)
_WRITE_WORDS = build_word_set(
    "write edit create save append move mv rename copy cp patch replace put update insert mkdir "
    "touch chmod chown download export extract set modify overwrite link symlink"
)
_DELETE_WORDS = build_word_set("delete remove rm rmdir rmtree unlink trash erase purge wipe")
_PROGRAMS = {
    **{name: name for name in build_word_set("git gh kubectl helm docker terraform aws gcloud az")},
    "redis": "redis-cli",
}
_SERVER_PREFIX = re.compile(r"\A.*(?:__|[./:])(?=.)", re.DOTALL)


class Tool(NamedTuple):
    words: frozenset[str]
    access: Access | None
    """None if the name implies no access type."""
    is_shell: bool
    is_database: bool
    program: str | None
    """The program that receives the tool's arguments, as for a tool named `kubectl`."""

    def has_any(self, names: frozenset[str]) -> bool:
        return not self.words.isdisjoint(names)

    @property
    def may_be_shell(self) -> bool:
        runs_commands = self.is_shell or self.has_any(_STDIN_WORDS) or self.has_any(_RUN_OBJECTS)
        return runs_commands and "python" not in self.words

    @property
    def may_run_sql(self) -> bool:
        return self.has_any(_DATABASES) or self.has_any(_SQL_EXECUTION_WORDS)

    @property
    def only_analyzes_sql(self) -> bool:
        """Whether the tool formats or validates a statement without executing it."""
        return self.has_any(_SQL_ANALYSIS_VERBS) and self.words.isdisjoint(_RUN_VERBS | {"and"})

    @property
    def is_executor(self) -> bool:
        return self.has_any(_RUN_VERBS)

    @property
    def is_fetcher(self) -> bool:
        return self.has_any(_FETCH_WORDS)

    @property
    def is_file_tool(self) -> bool:
        return self.has_any(_FILE_WORDS)

    @property
    def has_non_file_paths(self) -> bool:
        """Whether the tool's `path` is usually a web route, a mailbox or a bucket key."""
        return self.has_any(_NON_FILE_WORDS) and self.words.isdisjoint(("file", "files", "local"))

    @property
    def is_patcher(self) -> bool:
        return "patch" in self.words or self.words in ({"edit"}, {"apply", "diff", "applydiff"})

    @property
    def is_powershell(self) -> bool:
        return not self.words.isdisjoint(("powershell", "pwsh"))


def infer_access(name: str) -> Access | None:
    words = split_identifier(name)
    if not _DELETE_WORDS.isdisjoint(words):
        return "delete" if _DIRECTORY_WORDS.isdisjoint(words) else "delete-tree"
    if not _WRITE_WORDS.isdisjoint(words):
        return "write"
    return None if _READ_WORDS.isdisjoint(words) else "read"


@lru_cache(NAME_CACHE_SIZE)
def classify_tool(name: str) -> Tool:
    parts = split_identifier(name)
    # MySQL and BigQuery are one word each, however they are capitalised.
    words = frozenset((*parts, *map("".join, pairwise(parts))))
    is_shell = not words.isdisjoint(_SHELLS) or _is_shell_name(
        split_identifier(_SERVER_PREFIX.sub("", name))
    )
    is_database = not words.isdisjoint(_DATABASES) and words.isdisjoint(_NON_SQL_WORDS)
    program = next((_PROGRAMS[part] for part in reversed(parts) if part in _PROGRAMS), None)
    return Tool(words, infer_access(name), is_shell, is_database, program)


def _is_shell_name(parts: list[str]) -> bool:
    """True for `run_terminal_cmd` and `sandbox_shell`, false for `run_voice_command`."""
    if parts[-1:] == ["shell"] or parts in (["terminal"], ["exec"], ["cmd"]):
        return True
    significant = [part for part in parts if part not in _SHELL_QUALIFIERS or part in _RUN_OBJECTS]
    if "shell" in parts and all(part in _RUN_VERBS | _RUN_OBJECTS for part in significant):
        return True
    return any(verb in _RUN_VERBS and noun in _RUN_OBJECTS for verb, noun in pairwise(significant))
