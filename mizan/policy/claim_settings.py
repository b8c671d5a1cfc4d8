"""Reads the policy's `claims` key, which configures the handling of unverified answers."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from mizan.policy.fields import FieldReader

CLAIMS_KEYS = ("action", "retries", "words")


class ClaimSettings(NamedTuple):
    action: Literal["record", "retry", "block"] = "record"
    retries: int = 2
    words: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Pairs of a tool pattern and the words that describe the action of those tools."""

    def get_tool_words(self, tool: str) -> tuple[str, ...]:
        matches = (words for pattern, words in self.words if fnmatchcase(tool.lower(), pattern))
        return tuple(word for words in matches for word in words)


def read_claim_settings(fields: FieldReader, value: object) -> ClaimSettings:
    settings, defaults = fields.read_mapping(value, ("claims",), CLAIMS_KEYS), ClaimSettings()
    words = settings.get("words", {})
    if not isinstance(words, Mapping):
        raise fields.build_type_error(
            ("claims", "words"), "must map each tool to words, such as {rma: [refund]}", words
        )
    return ClaimSettings(
        fields.read_choice(
            settings.get("action", defaults.action),
            ("claims", "action"),
            ("record", "retry", "block"),
        ),
        fields.read_count(settings.get("retries", defaults.retries), ("claims", "retries"), 1),
        tuple(
            (str(tool).lower(), tuple(fields.read_names(words[tool], ("claims", "words", tool))))
            for tool in words
        ),
    )
