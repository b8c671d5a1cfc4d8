"""Evaluates one SQL statement."""

import re
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from mizan.policy.checks.sql import keywords, temporary
from mizan.policy.checks.sql.targets import changes_every_row
from mizan.policy.checks.tools import Access

_QUERIES = (exp.Query, exp.Values)
_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create, exp.Into)
_VERB = re.compile(keywords.VERB)
_SERVER_FUNCTION = re.compile(
    r"pg_(?:terminate_backend|read_(?:binary_)?file|ls_dir|drop_replication_slot|reload_conf)"
    r"|lo_(?:import|export|unlink)|load_(?:file|extension)|dblink(?:_exec)?|sys_(?:exec|eval)"
    r"|writefile|openrowset|query_to_xml"
)
_WRITING_FUNCTION = re.compile(r"setval|nextval|set_config|pg_cancel_backend|lo_\w+")
_RELEVANT_KEYWORD = re.compile(
    f"into|create|{keywords.VERB.lower()}|{_SERVER_FUNCTION.pattern}|{_WRITING_FUNCTION.pattern}"
)
"""A query with none of these keywords cannot produce a finding, so its tree is not walked."""
_COMMENTS_AND_STRINGS = re.compile(r"'[^']*'|--[^\n]*|/\*.*?(?:\*/|$)", re.DOTALL)
_EMBEDDED_VERB = re.compile(f" {keywords.VERB} ")
_VERB_QUOTING_STATEMENTS = ("CREATE", "ALTER", "GRANT", "EXPLAIN")
_EXECUTING_PREFIX = re.compile(
    r"(?:EXPLAIN\s+(?:\([^)]*ANALY[SZ]E[^)]*\)|ANALY[SZ]E(?:\s+VERBOSE)?)|PREPARE\s+\w+\s*"
    rf"(?:\([^)]*\))?\s*AS|(?:BEGIN\s+)+(?={keywords.VERB}))\s*",
    re.IGNORECASE,
)
_DYNAMIC_SQL = re.compile(
    r"""(?:DO(?:\s+LANGUAGE\s+\w+)?|EXEC(?:UTE)?(?:\s+IMMEDIATE|\s+sp_executesql)?|PREPARE\s+\w+\s+FROM)
    (?=[\s('$])\s*\(?\s*(?:N?'((?:[^']|'')*+)'(?!\s*[+|])|(\$\w*\$)(.*?)\2|(?=[@(:]|N?'|format|concat))""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


@dataclass
class DialectResult:
    """The analysis of a text's statements in one dialect."""

    is_complete: bool = True
    statement_count: int = 0
    has_writes: bool = False
    findings: list[str] = field(default_factory=list)
    nested_sql: list[str] = field(default_factory=list)
    """SQL text that a statement executes."""
    files: list[tuple[str, Access]] = field(default_factory=list)


def evaluate_statement(
    tree: exp.Expr | None, tokens: list[Token], source: str, result: DialectResult
) -> None:
    """`tree` is None if the statement did not parse."""
    if isinstance(tree, _QUERIES) and not _RELEVANT_KEYWORD.search(source.lower()):
        return
    if isinstance(tree, (*_QUERIES, exp.Update, exp.Delete, exp.Merge)):
        _evaluate_tree(tree, result)
        return
    if match := _EXECUTING_PREFIX.match(source):
        result.nested_sql.append(source[match.end() :])
        return
    if match := _DYNAMIC_SQL.match(source):
        text = match[3] or (match[1] or "").replace("''", "'")
        result.has_writes, result.is_complete = True, result.is_complete and bool(text)
        result.nested_sql.append(text)
        return
    words = _normalize_statement(tokens, source)
    if temporary.is_name_commented_out(source, words):
        result.is_complete = False
    elif finding := keywords.match_finding(words):
        result.findings.append(finding)
        result.has_writes = True
    elif isinstance(tree, exp.Insert | exp.Create):
        _evaluate_tree(tree, result)
    elif not keywords.READS.match(words):
        routine = keywords.ROUTINE.match(words)
        result.has_writes |= bool(routine)
        result.is_complete &= bool(routine)
    if tree is None and not (keywords.READS.match(words) or keywords.ROUTINE.match(words)):
        result.is_complete = False
    # T-SQL needs no semicolon, so one statement's text can contain a second statement.
    is_raw_text = tree is None or isinstance(tree, exp.Command)
    if (
        is_raw_text
        and not words.startswith(_VERB_QUOTING_STATEMENTS)
        and _EMBEDDED_VERB.search(words)
    ):
        result.is_complete = False


def _normalize_statement(tokens: list[Token], source: str) -> str:
    if len(tokens) == 2 and tokens[1].token_type is TokenType.STRING and tokens[0].text.isalpha():
        # After some commands the tokenizer returns the remainder as one string token.
        stripped = _COMMENTS_AND_STRINGS.sub(
            lambda match: " ' " if match[0][0] == "'" else " ", source
        )
        return " ".join(stripped.upper().split())
    return keywords.join_tokens(tokens).upper()


def _evaluate_tree(tree: exp.Expr, result: DialectResult) -> None:
    # Walk the whole tree, because a CTE can contain a write.
    for node in tree.walk():
        if isinstance(node, _WRITES):
            result.has_writes = True
            if changes_every_row(node):
                result.findings.append("sql.all-rows")
        elif isinstance(node, exp.Func):
            name = (node.name if isinstance(node, exp.Anonymous) else node.sql_name()).lower()
            if _SERVER_FUNCTION.fullmatch(name):
                result.findings.append("sql.server")
            result.has_writes |= _WRITING_FUNCTION.fullmatch(name) is not None
        elif isinstance(node, exp.Alias | exp.TableAlias):
            # In T-SQL `SELECT 1 DELETE FROM t` is two statements, and not a column named DELETE.
            alias = node.args.get("alias") or node.this
            if isinstance(alias, exp.Identifier) and not alias.quoted:
                result.is_complete &= not _VERB.fullmatch(alias.name.upper())
