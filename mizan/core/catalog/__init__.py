"""Mizan's own sentences, in English and Arabic. Each module has those of one part of the code.

Receipts and models get the English text. `translation` maps it to Arabic for display, so a receipt
needs no message key.
"""

ARABIC_BY_ENGLISH: dict[str, str] = {}


def define_message(english: str, arabic: str) -> str:
    """Register a message, and return its English text. Both are `str.format` templates."""
    ARABIC_BY_ENGLISH[english] = arabic
    return english
