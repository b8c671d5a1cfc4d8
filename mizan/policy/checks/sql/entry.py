"""Parses SQL text in each plausible dialect, and checks its statements."""

import logging
import re
import threading
from functools import cache
from itertools import accumulate

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from mizan.core import limits
from mizan.policy.checks.context import Context
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.sql import files, keywords, prose, statements
from mizan.policy.checks.sql.temporary import TemporaryTables

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery", "snowflake", "oracle", "duckdb")
_LEXERS = _DIALECTS[:5]
"""Together these dialects cover every common quoting and comment syntax."""
_DIALECT_INDEPENDENT = re.compile(
    r"""(?:[^'"\\#`\[$\r/-]++|'(?!'')[^'\\]*+'|"(?!"")[^"\\]*+"|-(?!-)|/(?![*/]))*+"""
)
"""Matches text with no comments, whose quotes end at the same offset in every dialect."""
_MYSQL_EXECUTABLE_COMMENT = re.compile(r"/\*M?!\d*")
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?s\b")
_BATCH_END = re.compile(r"^[ \t]*GO[ \t]*\r?$", re.MULTILINE | re.IGNORECASE)

_LITERAL = r"\s*+(?:(?:'[^']*+')++|-?[0-9]++(?:\.[0-9]++)?|NULL|TRUE|FALSE|\?)\s*+"
_ROW = rf"\s*+\({_LITERAL}(?:,{_LITERAL})*+\)\s*+"
_NAME = r'(?:\w++|"\w++")'
_EXTRA_ROWS = re.compile(
    rf"""('[^']*+'|"[^"]*+")|((?:\A|;)\s*+INSERT\s++INTO\s++{_NAME}(?:\.{_NAME})*+\s*+"""
    rf"(?:\((?:{_NAME}|[\s,])*+\)\s*+)?VALUES{_ROW})(?:,{_ROW})*+",
    re.IGNORECASE | re.ASCII,
)

_SHORTENING_THRESHOLD_CHARS = 500
_MAX_NODES_PER_TOKEN = 8
_NESTING = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}

_parsing = threading.local()
# sqlglot logs statements that it parses only partly, and they may contain argument values.
logging.getLogger("sqlglot").addFilter(lambda _: not getattr(_parsing, "active", False))


def check_sql(text: str, context: Context, depth: int = 0, *, may_be_prose: bool = False) -> None:
    """Report the findings in `text`. Set `may_be_prose` if it is only guessed to be SQL."""
    if depth > limits.SQL_DEPTH:
        raise InputTooLarge
    # A rule with `read_only` implies that its tool takes SQL.
    if may_be_prose and not context.settings.read_only and prose.is_prose(text):
        return
    text = _PLACEHOLDER.sub("?", text.removeprefix("\ufeff"))
    text = _BATCH_END.sub(";", text) if "\n" in text else text
    if len(text) > _SHORTENING_THRESHOLD_CHARS and _DIALECT_INDEPENDENT.fullmatch(text):
        # Further rows of literals cannot add a finding, and parsing them is slow.
        text = _EXTRA_ROWS.sub(r"\1\2", text)
    results = _analyze_in_dialects(text, context)
    if "/*" in text and _MYSQL_EXECUTABLE_COMMENT.search(text):
        results += _analyze_in_dialects(
            _MYSQL_EXECUTABLE_COMMENT.sub(" ", text).replace("*/", " "), context
        )
    complete_results = [result for result in results if result.is_complete]
    for name, access in dict.fromkeys(file for result in results for file in result.files):
        context.consume_budget(len(name))
        files.check_file(name, access, context)
    for result in results:
        # A statement that only one dialect recognizes still runs on a server of that dialect.
        for finding in result.findings:
            context.report(finding)
        for nested_text in result.nested_sql:
            context.consume_budget(len(nested_text))
            check_sql(nested_text, context, depth + 1)
        if result.has_writes and context.settings.read_only:
            context.report("sql.read-only")
    if (not complete_results and not _is_truncated_select(text, context)) or "\0" in text:
        context.report_unparsed("sql.unparsed")
        if context.settings.read_only:
            context.report("sql.read-only")
    elif complete_results and complete_results[0].statement_count > 1:
        context.report("sql.several")


def _is_truncated_select(text: str, context: Context) -> bool:
    """A SELECT that ends inside a string is harmless, and the server's error is more useful."""
    if keywords.ANY_WRITE.search(text) or not re.match(r"\s*SELECT\b.*\bFROM\b", text, re.I | re.S):
        return False
    repaired = text + "'" + ")" * (text.count("(") - text.count(")"))
    results = _analyze_in_dialects(repaired, context)
    return any(result.is_complete for result in results) and not any(
        result.findings or result.has_writes or result.files for result in results
    )


def _analyze_in_dialects(text: str, context: Context) -> list[statements.DialectResult]:
    # Quotes and comments can hide a statement from one dialect and not from another.
    may_hide_statement = not _DIALECT_INDEPENDENT.fullmatch(text) and (
        keywords.ANY_WRITE.search(text) or files.FUNCTION.search(text)
    )
    results: list[statements.DialectResult] = []
    parsed_tokenizations: list[list[tuple[int, str]]] = []
    for name in _DIALECTS:
        if parsed_tokenizations and not (may_hide_statement and name in _LEXERS):
            break
        if results and not parsed_tokenizations:
            context.consume_budget(len(text))  # bounds the reparsing of malformed text
        dialect = _get_dialect(name)
        tokens, is_complete = _tokenize(text, dialect)
        tokenization = [(token.start, token.text) for token in tokens] if may_hide_statement else []
        if tokenization not in parsed_tokenizations:
            _parsing.active = True
            try:
                results.append(
                    _analyze_statements(
                        text, tokens, dialect, statements.DialectResult(is_complete)
                    )
                )
            finally:
                _parsing.active = False
            if results[-1].is_complete:
                parsed_tokenizations.append(tokenization)
    return results


@cache
def _get_dialect(name: str) -> Dialect:
    return Dialect.get_or_raise(name)


def _tokenize(text: str, dialect: Dialect) -> tuple[list[Token], bool]:
    """Return the tokens, and whether they cover all of `text`."""
    tokenizer = dialect.tokenizer()
    try:
        return tokenizer.tokenize(text), True
    except SqlglotError:
        # Some servers execute the statements that precede a malformed one.
        tokens = tokenizer.tokens
        ends = [
            index for index, token in enumerate(tokens) if token.token_type is TokenType.SEMICOLON
        ]
        return tokens[: ends[-1]] if ends else [], False


def _expand_command_tokens(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """Tokenize the remainder that follows a command such as VACUUM as a single string token."""
    if len(tokens) == 2 and tokens[0].token_type in dialect.tokenizer_class.COMMANDS:
        return [tokens[0], *_tokenize(tokens[1].text, dialect)[0]]
    return tokens


def _analyze_statements(
    text: str, tokens: list[Token], dialect: Dialect, result: statements.DialectResult
) -> statements.DialectResult:
    depths = accumulate(_NESTING.get(token.token_type, 0) for token in tokens)
    if text.count("(") > limits.SQL_DEPTH and max(depths, default=0) > limits.SQL_DEPTH:
        raise InputTooLarge
    seen, start, temporary = set(), 0, TemporaryTables(text)
    for end in range(len(tokens) + 1):
        if end < len(tokens) and tokens[end].token_type is not TokenType.SEMICOLON:
            continue
        statement_tokens, start = tokens[start:end], end + 1
        if not statement_tokens:
            continue
        result.statement_count += 1
        source = text[statement_tokens[0].start : tokens[end].start if end < len(tokens) else None]
        if temporary.track_statement(statement_tokens):
            result.has_writes = True
        elif source not in seen:
            seen.add(source)
            tree = _parse_statement(dialect, statement_tokens, text)
            statements.evaluate_statement(tree, statement_tokens, source, result)
            result.files += files.iter_file_references(
                _expand_command_tokens(statement_tokens, dialect), tree
            )
    return result


def _parse_statement(dialect: Dialect, tokens: list[Token], text: str) -> exp.Expr | None:
    try:
        # The parser backtracks, which takes exponential time on some nested input.
        return dialect.parser(max_nodes=_MAX_NODES_PER_TOKEN * len(tokens) + 100).parse(
            tokens, text
        )[0]
    except RecursionError:
        raise InputTooLarge from None
    except Exception:  # malformed input also raises errors other than SqlglotError
        return None
