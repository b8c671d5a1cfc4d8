"""Classifies statements that the parser keeps as raw text, by their leading keywords."""

import re

from sqlglot.tokenizer_core import Token, TokenType

STRINGS = {kind for kind in TokenType if kind.name.endswith("STRING")}

VERB = "(?:DELETE|UPDATE|INSERT|MERGE|DROP|TRUNCATE|ALTER|EXECUTE|EXEC|SHUTDOWN)"
"""Keywords that start a potentially destructive statement, even without a preceding semicolon."""
ANY_WRITE = re.compile(
    rf"\b(?:{VERB}|CREATE|REPLACE|GRANT|REVOKE|COPY|CALL|DO|INTO|SET|ATTACH|LOAD|EXPORT)\b",
    re.IGNORECASE,
)

DATABASES = "DATABASE|SCHEMA|KEYSPACE|CATALOG|TABLESPACE"
ACCOUNTS = "USER|ROLE|LOGIN|GROUP|SERVER ROLE"
OBJECTS = (
    "TABLE|VIEW|INDEX|SEQUENCE|FUNCTION|PROCEDURE|PROC|TRIGGER|TYPE|DOMAIN|EXTENSION|POLICY|OWNED"
    "|MATERIALIZED|FOREIGN|EXTERNAL|RULE|EVENT|PUBLICATION|SUBSCRIPTION|STAGE|WAREHOUSE|PACKAGE"
)
FINDINGS = {
    "sql.drop-database": rf"DROP (?:{DATABASES})\b",
    "sql.privileges": rf"(?:DROP|ALTER) (?:{ACCOUNTS})\b|SET PASSWORD\b"
    r"|GRANT .*(?:\bALL\b|\bTO PUBLIC\b|\bWITH \w+ OPTION\b|SUPER|ADMIN|\bDBA\b)|REVOKE .* FROM\b"
    r"|CREATE (?:USER|ROLE) .*\bSUPERUSER\b",
    "sql.drop": rf"DROP (?:{OBJECTS})\b|PURGE\b|RESTORE (?:DATABASE|TABLE)\b"
    r"|(?:CREATE OR )?REPLACE (?:TRANSIENT )?(?:TABLE|DATABASE|SCHEMA)\b",
    "sql.truncate": r"TRUNCATE (?:TABLE\b|ONLY\b|\S+(?:$| [,.]| CASCADE| RESTART))"
    r"|INSERT OVERWRITE\b|LOAD DATA .*\bOVERWRITE\b",
    "sql.server": r"ALTER SYSTEM\b|SHUTDOWN\b|KILL \w|RESET (?:MASTER|BINARY|REPLICA|SLAVE)\b"
    r"|SET (?:GLOBAL|PERSIST)\b|SET \S* ?(?:FOREIGN_KEY_CHECKS|SESSION_REPLICATION_ROLE)\b"
    r"|COPY .*\b(?:PROGRAM '|TO ')|.*\bINTO (?:OUTFILE|DUMPFILE) '|PRAGMA WRITABLE_SCHEMA\b"
    r"|.*\b(?:XP_CMDSHELL|SP_CONFIGURE|SP_MSFOREACH\w+|SP_OACREATE)\b",
    "sql.alter": r"ALTER .*\b(?:DROP (?!DEFAULT|NOT NULL)|TRUNCATE |DETACH |DISABLE |NOCHECK "
    r"|DELETE WHERE|MODIFY |CHANGE |SET DATA TYPE|ALTER (?:COLUMN )?+\S+ (?!SET|DROP|ADD|RESTART))",
}
_COMPILED = {finding: re.compile(pattern) for finding, pattern in FINDINGS.items()}

READS = re.compile(
    r"(?:SHOW|DESC|DESCRIBE|EXPLAIN|USE|BEGIN|START TRANSACTION|COMMIT|ROLLBACK|END|SAVEPOINT"
    r"|RELEASE|FETCH|CLOSE|TABLE)\b(?!.*READ WRITE)"
    r"|PRAGMA (?:\w+ \. )?(?:\w+_(?:INFO|XINFO|LIST|CHECK) ?.*|\w+_VERSION)$"
    r"|(?:RE)?SET (?:SESSION |LOCAL )?(?:SEARCH_PATH|SCHEMA|TIME[ _]?ZONE|DATESTYLE|NAMES|NOCOUNT"
    r"|CLIENT_ENCODING|APPLICATION_NAME|(?:STATEMENT|LOCK)_TIMEOUT)"
    r"(?: TO| =)?(?: [\w']+(?: , [\w']+)*+)?$|SET TRANSACTION READ ONLY$"
)
"""Statements with no effect beyond the session."""
ROUTINE = re.compile(
    r"(?:CREATE|ALTER|COMMENT ON|GRANT|SET|RESET|VACUUM|ANALYZE|REINDEX|REFRESH|CLUSTER|OPTIMIZE"
    r"|CALL|EXEC|EXECUTE|LOCK|UNLOCK|LISTEN|NOTIFY|RENAME TABLE|REPLACE INTO|CHECK|CHECKPOINT|FLUSH"
    r"|DEALLOCATE|DECLARE|PRAGMA|COPY|PRINT|DETACH|DROP TEMP(?:ORARY)?)\b"
    r"|(?:ATTACH(?: DATABASE)?(?: IF NOT EXISTS)?|EXPORT DATABASE) '(?:$| AS | \()"
    r"|LOAD DATA (?:LOCAL )?INFILE ' "
)
"""Statements that are allowed unless a finding matches."""


def join_tokens(tokens: list[Token], quoted: str = "X") -> str:
    """Join `tokens` with spaces, with `'` for each string and `quoted` for each quoted name."""
    replacements = dict.fromkeys(STRINGS, "'") | {TokenType.IDENTIFIER: quoted}
    return " ".join(replacements.get(token.token_type, token.text) for token in tokens)


def match_finding(words: str) -> str | None:
    """Return the first finding that matches `words`, the upper-case output of `join_tokens`."""
    return next((finding for finding, pattern in _COMPILED.items() if pattern.match(words)), None)
