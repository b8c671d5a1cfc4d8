"""Tracks temporary tables, which may be dropped without a finding."""

import re

from sqlglot.tokenizer_core import Token

from mizan.policy.checks.sql import keywords

_DROP = r"DROP TABLE (?:IF EXISTS )?+"
_NAME = r"(?:# ?){0,2}\w+"
_DROPS = re.compile(rf"{_DROP}({_NAME}(?: , {_NAME})*+)", re.IGNORECASE)
_CREATES = re.compile(
    r"CREATE (?:LOCAL )?TEMP(?:ORARY)? TABLE (?:IF NOT EXISTS )?+(\w+) (?:\(|AS |LIKE )"
    r"(?!.*\bON COMMIT DROP\b)",
    re.IGNORECASE,
)
_TABLE_PRESERVING_VERBS = {
    *("SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "CREATE", "COPY", "ANALYZE"),
    *("BEGIN", "COMMIT"),
}
_HASH_NAME = re.compile(r"DROP\s+TABLE\s+(?:IF\s+EXISTS\s+)?#", re.IGNORECASE)
_NO_NAME = re.compile(
    rf"{_DROP}(?:$|(?:SELECT|CREATE|WITH|DECLARE|SET|IF|INSERT|UPDATE|DELETE|DROP|ALTER) )"
)
"""MySQL reserves each of these, so no table has such a name."""


class TemporaryTables:
    """The temporary tables that a SQL text has created so far."""

    def __init__(self, text: str) -> None:
        self._names: set[str] = set()
        # A search path that lists pg_temp can give precedence to a permanent table of the same
        # name.
        self._has_name_precedence = "pg_temp" not in text.lower()

    def track_statement(self, tokens: list[Token]) -> bool:
        """Record the next statement, and return whether it only drops temporary tables."""
        first = tokens[0].text.upper()
        words = keywords.join_tokens(tokens, quoted='"') if first in ("CREATE", "DROP") else ""
        if match := _DROPS.fullmatch(words):
            names = {name for name in match[1].split(" , ") if name[0] != "#"}
            are_all_temporary = names <= self._names
            self._names -= names
            return are_all_temporary
        if self._has_name_precedence and (match := _CREATES.match(words)):
            self._names.add(match[1])
        elif first not in _TABLE_PRESERVING_VERBS:
            self._names.clear()  # a table may have been renamed or rolled back
        return False


def is_name_commented_out(source: str, words: str) -> bool:
    """Detect `DROP TABLE #t` in a dialect where `#` starts a comment, if no other name follows."""
    return bool(_HASH_NAME.match(source) and _NO_NAME.match(words + " "))
