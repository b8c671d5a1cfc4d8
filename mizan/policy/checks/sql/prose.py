"""Detects English that starts like a statement. Text that matches no pattern here is SQL."""

import re

from mizan.policy.checks.sql import keywords

_WORD = r"(?:[^\W\d_]++(?:['\u2019-][^\W\d_]++)*+|\d++)"
_PLAIN_SENTENCE = re.compile(rf"{_WORD}(?:,? {_WORD})*+[.?!]?")
_KIND = rf"(?:{keywords.OBJECTS}|{keywords.DATABASES}|{keywords.ACCOUNTS})"
_SQL_CONTINUATION = re.compile(
    rf" (?:{keywords.VERB}|CASCADE|RESTRICT|RESTART|CONTINUE|PURGE|FORCE|SYNC|NO DELAY|INCLUDING"
    r"|REUSE|PRESERVE|PARTITION|SETTINGS \w+ |WHERE|WITH|ON|USING|LIMIT|ORDER BY|RETURNING|OUTPUT"
    r"|PRIVILEGES|SELECT|GO|IF|WHILE|RETURN|THROW|BREAK|GOTO|WAITFOR|DBCC|RECONFIGURE|REVERT|OPEN"
    rf"|SAVE|SETUSER|DENY|REVOKE|KILL|BACKUP|RESTORE|{keywords.READS.pattern}"
    rf"|{keywords.ROUTINE.pattern})\b"
)
_TOO_MANY_NAMES = re.compile(
    rf"(?:DROP|TRUNCATE|RESTORE|REPLACE) (?:(?:{_KIND}|IF EXISTS|BY|BODY|ONLY|CONCURRENTLY) )++"
    rf"(?=(?!FROM ){_WORD} (?!FROM |TO ))"
    r"|DELETE FROM (?:MY|OUR|YOUR|THE) "
)
_BARE_VERB = re.compile(
    r"(?:DELETE(?! (?:FROM|IGNORE|QUICK)\b| (\w+) FROM\b.* \1\b)"
    r"|(?:GRANT|REVOKE)(?! \w+ (?:TO|FROM)\b)"
    r"|TRUNCATE(?! (?:TABLE|ONLY)\b)|KILL(?! (?:QUERY |CONNECTION )?\d)"
    r"|SHUTDOWN(?! (?:IMMEDIATE|ABORT|NORMAL)\b)"
    r"|PURGE(?! (?:BINARY|MASTER|RECYCLEBIN|TABLE|TABLESPACE|INDEX)\b))\b(?! \w+,)"
)
"""A verb without any of the keywords that would follow it in a statement."""


def is_prose(text: str) -> bool:
    text = " ".join(text.split())
    if not _PLAIN_SENTENCE.fullmatch(text):
        return False
    words = text.upper()
    match = _TOO_MANY_NAMES.match(words)
    # `TRUNCATE users` and `truncate text` can be distinguished only by letter case.
    if not match and not text.partition(" ")[0].isupper():
        match = _BARE_VERB.match(words)
    return match is not None and not _SQL_CONTINUATION.search(words, match.end() - 1)
