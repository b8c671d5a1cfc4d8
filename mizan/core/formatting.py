"""Formatting helpers for messages."""

from collections.abc import Collection


def suggest_spelling(word: object, valid: Collection[str]) -> str:
    """Return a sentence that suggests the closest match to `word`, or lists all of `valid`."""
    import difflib

    by_lowercase = {choice.lower(): choice for choice in valid}
    if matches := difflib.get_close_matches(str(word).lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    return f"Use one of: {', '.join(sorted(valid))}."


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
