"""The catalog of user interface messages in each language."""

import tomllib
from functools import cache
from pathlib import Path

LANGUAGES = ("en", "ar")


@cache
def load_phrases() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))


def get_phrase(language: str, key: str) -> str:
    """Return the message for `key` in `language`, or `key` itself if the catalog lacks it.

    A log from a later version or another program may contain unknown keys.
    """
    return load_phrases()[key][LANGUAGES.index(language)] if key in load_phrases() else key
