"""Finds and checks the files and URLs that a statement references."""

import re
from collections.abc import Iterator

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from mizan.policy.checks.context import Context
from mizan.policy.checks.path_arguments import check_path
from mizan.policy.checks.sql.keywords import STRINGS
from mizan.policy.checks.tools import Access
from mizan.policy.checks.urls import check_url

FUNCTION = re.compile(
    r"\b(?:read_(?:text|blob|csv|json|ndjson|parquet|xlsx|avro|duckdb)\w*|sniff_csv|st_read|glob"
    r"|(?:parquet|sqlite|delta|iceberg)_(?:scan|attach|schema|metadata)|(?:read|write|load_)?file"
    r"|fsdir|url|s3|gcs|pg_read_(?:binary_)?file|pg_ls_dir|lo_import)\b",
    re.IGNORECASE,
)
"""Functions whose first argument is a file name or a list of file names."""
_FILE_KEYWORDS: dict[str, dict[str, Access]] = {
    "VACUUM": {"INTO": "write"},
    "ATTACH": {"ATTACH": "write", "DATABASE": "write", "EXISTS": "write"},
    "COPY": {"TO": "write", "INTO": "write", "FROM": "read"},
    "EXPORT": {"DATABASE": "write", "TO": "write"},
    "IMPORT": {"DATABASE": "read"},
    "BULK": {"FROM": "read"},
}
"""Maps a statement's first keyword to the keywords that precede a file name."""
_GLOBAL_FILE_KEYWORDS: dict[str, Access] = {
    "INFILE": "read",
    "OUTFILE": "write",
    "DUMPFILE": "write",
}
_TABLE_PREFIXES = ("FROM", "JOIN", "LATERAL", ",")
_FILE_LIKE_NAME = re.compile(
    r"[/\\]|^\.|\.(?:[ct]sv|(?:nd)?jsonl?|parquet|xlsx|txt|(?:duck)?db|sqlite3?|ya?ml|gz|zst)$",
    re.IGNORECASE,
)
_URL = re.compile(r"\s*(?!file:)([a-z][a-z0-9+.-]++)://", re.IGNORECASE)
_OBJECT_STORES = {"s3", "s3a", "s3n", "gs", "gcs", "r2", "az", "azure", "abfss", "hf"}
_ENGINE = re.compile(r"^(?:sqlite|duckdb|ducklake):(?://)?", re.IGNORECASE)


def check_file(name: str, access: Access, context: Context) -> None:
    name = _ENGINE.sub("", name)
    # A database supports more schemes than a fetch tool, and its dialects unescape differently.
    was_certain, context.is_certain = context.is_certain, False
    if url := _URL.match(name):
        if context.settings.hosts or url[1].lower() not in _OBJECT_STORES:
            check_url(name, context)
    elif name not in ("", ":memory:"):
        is_uri = name.lower().startswith("file:")
        check_path(re.split("[?#]", name)[0] if is_uri else name, access, context)
    context.is_certain = was_certain


def iter_file_references(
    tokens: list[Token], tree: exp.Expr | None
) -> Iterator[tuple[str, Access]]:
    """Search `tokens`, because the parser supports few of the statements that take a file."""
    words = ["'" if _may_be_file_name(token) else token.text.upper() for token in tokens]
    if "'" in words:
        yield from _iter_file_operands(tokens, words)
        yield from _iter_file_tables(tokens, tree)


def _may_be_file_name(token: Token) -> bool:
    if token.token_type is TokenType.IDENTIFIER:
        # Some dialects tokenize a list of strings as one bracket-quoted identifier.
        return "'" not in token.text and _FILE_LIKE_NAME.search(token.text) is not None
    return token.token_type in STRINGS


def _iter_file_operands(tokens: list[Token], words: list[str]) -> Iterator[tuple[str, Access]]:
    file_keywords = _FILE_KEYWORDS.get(words[0], {}) | _GLOBAL_FILE_KEYWORDS
    if words[0] == "ATTACH" and words[-3:] == ["(", "READ_ONLY", ")"]:
        file_keywords = dict.fromkeys(file_keywords, "read")
    # For each open bracket: the access to file names in it, and whether a comma ends that access.
    brackets: list[tuple[Access | None, bool]] = []
    end = 0
    for index, word in enumerate(words):
        access, until_comma = brackets[-1] if brackets else (None, False)
        if index and (not brackets or words[index - 1] in _GLOBAL_FILE_KEYWORDS):
            is_query = word == "(" and words[0] == "COPY"
            access = None if is_query else file_keywords.get(words[index - 1])
        if word in ("(", "["):
            function_access = _get_function_access(words, index) if word == "(" and index else None
            brackets.append((function_access or access, function_access is not None))
        elif word in (")", "]"):
            del brackets[-1:]
        elif word == "," and until_comma:
            brackets[-1] = None, False
        elif word == "'" and access and index >= end:
            end = index + 1
            while end < len(words) and words[end] in ("'", "||"):
                end += 1
            yield (
                "".join(
                    tokens[position].text
                    for position in range(index, end)
                    if words[position] == "'"
                ),
                access,
            )


def _get_function_access(words: list[str], bracket_index: int) -> Access | None:
    name, previous = words[bracket_index - 1], words[bracket_index - 2] if bracket_index > 1 else ""
    if not FUNCTION.fullmatch(name):
        return None
    if name == "GLOB" and (
        previous not in _TABLE_PREFIXES
        or words[bracket_index + 1 : bracket_index + 3] == ["'", ","]
    ):
        return None  # SQLite's GLOB, which matches text
    return "write" if name == "WRITEFILE" or previous == "FUNCTION" else "read"


def _iter_file_tables(tokens: list[Token], tree: exp.Expr | None) -> Iterator[tuple[str, Access]]:
    """Find `FROM 'a.csv'`. Only `tree` distinguishes it from `TRIM(x FROM 'a.csv')`."""
    names = {
        token.text
        for token in tokens
        if _may_be_file_name(token) and ("." in token.text or _FILE_LIKE_NAME.search(token.text))
    }
    if names and tree is not None:
        yield from (
            (table.name, "read") for table in tree.find_all(exp.Table) if table.name in names
        )
