"""Tokenizes text for searching."""

import re

from mizan.language.spelling import fold_text

_TOKEN = re.compile(r"\w+")
_ASCII_TOKEN_TABLE = bytes(code if chr(code).isalnum() else 32 for code in range(256)).lower()


def tokenize(text: str) -> list[str]:
    """Return the normalized alphanumeric runs in `text`."""
    if text.isascii():
        return text.encode().translate(_ASCII_TOKEN_TABLE).decode().split()
    return _TOKEN.findall(fold_text(text).replace("_", " "))


def pad_tokens(text: str) -> str:
    """Surround each token with spaces, so that a substring test matches only whole tokens."""
    return f" {' '.join(tokenize(text))} "
