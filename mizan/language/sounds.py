"""Finds the Arabic words in a text that match a Latin spelling phonetically."""

import re
import unicodedata
from collections.abc import Iterator

from rapidfuzz import fuzz

from mizan.language.names import get_arabic_spellings
from mizan.language.spelling import normalize

_SEARCHED_CHARS = 8000
_MAX_WORDS = 12
_MIN_SIMILARITY = 78
_WORD = re.compile("[ء-غـ-ْٰ-ۓﭐ-ﷻﹰ-ﻼ]+")
_CLITICS = re.compile("[وف]?(?:[بلك](?=...)|(?=...))")
_STOP_WORDS = re.findall(
    r"\S+",
    "كيف لنا لها له لي من في الي علي عن مع هل ما ماذا متي اين كم هذا هذه انا اريد ابي السلام",
)
_VOWELS = re.compile("[aeiouwy]")
_DOUBLED = re.compile(r"(.)\1+")
_ARTICLE = re.compile(r"\b(?:[ae]l\b[- ]?|a[rdsnzt]-)")

# Letters that transliterations confuse map to the same sound.
_ARABIC = str.maketrans(
    dict(
        zip(
            "اءؤئبپتثجچحخدذرزژسشصضطظعغفڤقكگلمنهوي",
            "aauibbttjShkddrzjsSsdtdajffkkjlmnhui",
            strict=True,
        )
    )
)
_LATIN = {
    **{"sch": "S", "sh": "S", "ch": "S", "kh": "k", "gh": "j", "th": "t", "dh": "d", "ph": "f"},
    **{"dj": "j", "ce": "se", "ci": "si", "c": "k", "q": "k", "x": "ks", "g": "j", "p": "b"},
    **{"v": "f", "y": "i", "ee": "i", "e": "a", "w": "u", "o": "u"},
    **{"2": "a", "3": "a", "5": "k", "6": "t", "7": "h", "8": "k", "9": "s"},
}
_LATIN_SOUND = re.compile("|".join(sorted(_LATIN, key=len, reverse=True)) + "|[a-z ]")


def find_arabic_spelling(text: str, latin: str) -> str | None:
    """Return the phrase in `text` that sounds like `latin`, without clitics. The last wins ties."""
    words = _WORD.findall(text[-_SEARCHED_CHARS:])
    normalized = _ARTICLE.sub("", unicodedata.normalize("NFKD", latin).lower()).replace("-", " ")
    sound = "".join(_LATIN.get(part, part) for part in _LATIN_SOUND.findall(normalized))
    known_spellings, word_count = (
        set(map(normalize, get_arabic_spellings(latin))),
        len(sound.split()),
    )
    expected_keys = _build_phonetic_keys(sound)
    if not (known_spellings or (0 < word_count <= _MAX_WORDS and len(expected_keys[1]) > 1)):
        return None
    best: tuple[float, str | None] = _MIN_SIMILARITY, None
    for phrase in dict.fromkeys(_iter_phrases(words[::-1], word_count)):
        spelling = normalize(phrase)
        if spelling in known_spellings:
            return phrase
        if known_spellings or spelling in _STOP_WORDS:
            continue
        phrase_keys = _build_phonetic_keys(
            " ".join(w.removeprefix("ال") for w in spelling.split()).translate(_ARABIC)
        )
        similarity = 0.7 * fuzz.ratio(expected_keys[1], phrase_keys[1]) + 0.3 * fuzz.ratio(
            expected_keys[0], phrase_keys[0]
        )
        if similarity > best[0]:
            best = similarity, phrase
    return best[1]


def _build_phonetic_keys(sound: str) -> tuple[str, str]:
    """Return `sound` with and without its vowels."""
    with_vowels = _DOUBLED.sub(r"\1", "".join(word.removesuffix("h") for word in sound.split()))
    return with_vowels, _VOWELS.sub("", with_vowels)


def _iter_phrases(reversed_words: list[str], word_count: int) -> Iterator[str]:
    for end in range(len(reversed_words)):
        for size in range(max(word_count - 1, 1), word_count + 2):
            yield (phrase := " ".join(reversed(reversed_words[end : end + size])))
            if clitics := _CLITICS.match(phrase):
                rest = phrase[clitics.end() :]
                yield f"ا{rest}" if clitics[0].endswith("ل") and rest[0] == "ل" else rest
                yield rest
