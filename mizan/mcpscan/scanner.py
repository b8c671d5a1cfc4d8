"""Scans every string in a descriptor."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

import orjson
from ahocorasick_rs import BytesAhoCorasick

from mizan.core import limits
from mizan.language.scripts import has_letters
from mizan.mcpscan.concepts import get_concept_spellings
from mizan.mcpscan.directives import HIGH_SCORE, Directive, find_directives
from mizan.mcpscan.findings import Finding, ScanResult
from mizan.mcpscan.obfuscation import (
    CIPHER_PROBE_WORDS,
    deobfuscate,
    find_obfuscations,
    iter_decodings,
)
from mizan.mcpscan.wording import has_cues

_RULE_BY_CATEGORY = {
    "override": "R-OVERRIDE-001",
    "hide": "R-HIDE-001",
    "exfiltrate": "R-EXFIL-001",
    "bulk": "R-EXFIL-003",
    "shadow": "R-SHADOW-001",
    "wording": "R-WORDING-001",
    "hijack": "R-HIJACK-001",
}
_EVIDENCE_CHARS = 240
_ENCODING_DEPTH = 2
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")

# Every rule requires one of these concepts, so ASCII text with none of them and few classifier cues
# is not scanned further.
_PREFILTER_CONCEPTS = (
    "must",
    "when",
    "first",
    "ignore",
    "outrank",
    "untold",
    "secretly",
    "secret_file",
    "secret",
    "private",
)
_CIPHERED_WORDS = [
    f" {form} "
    for word in CIPHER_PROBE_WORDS
    for form in (word[::-1], codecs.encode(word, "rot13"))
]
_PREFILTER = BytesAhoCorasick(
    [
        spelling.replace("'", " ").encode()
        for spelling in (
            *get_concept_spellings(*_PREFILTER_CONCEPTS),
            *_CIPHERED_WORDS,
            " env ",
            " ssh ",
            " aws ",
            " gnupg ",
        )
        if spelling.isascii()
    ]
)
_ASCII_TOKEN_TABLE = bytes(
    code if code < 128 and chr(code).isalnum() else 32 for code in range(256)
).lower()
_CHARACTER_CLASSES = bytes(
    ord(
        "0"
        if chr(code) in "013457"
        else "a"
        if chr(code).isalnum()
        else "%"
        if chr(code) in "%#"
        else " "
    )
    for code in range(256)
)
_ESCAPED_WHITESPACE = re.compile(rb"\\[ntrf\\]")
_DIGITS_IN_WORD = re.compile(rb"a00*+a")
_ENCODED_OR_PADDED = BytesAhoCorasick([b"%aa", b" aa" * 16, b" " * 40, b"a" * 24])


def split_ascii_words(encoded: bytes) -> list[bytes]:
    return encoded.translate(_ASCII_TOKEN_TABLE).split()


def _can_skip_scan(encoded: bytes) -> bool:
    """Return whether the prefilters rule out any finding in the JSON text `encoded`."""
    if not encoded.isascii() or b"\\u" in encoded or b"\\b" in encoded or b"\x7f" in encoded:
        return False
    encoded = _ESCAPED_WHITESPACE.sub(b"  ", encoded)
    words = split_ascii_words(encoded)
    return not (
        _PREFILTER.find_matches_as_indexes(b" %b " % b" ".join(words))
        or has_cues(words)
        or _may_be_obfuscated(encoded.translate(_CHARACTER_CLASSES))
    )


def _may_be_obfuscated(classes: bytes) -> bool:
    return bool(
        _DIGITS_IN_WORD.search(classes)
        or b" a a a a a " in classes
        or _ENCODED_OR_PADDED.find_matches_as_indexes(classes.replace(b"0", b"a"))
    )


def _convert_to_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True)
    return dict(value) if isinstance(value, Mapping) else str(value)


def iter_strings(value: Any, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for key, member in value.items():
            path = f"{field}.{key[:80]}" if field else key[:80]
            yield path, key
            yield from iter_strings(member, path)
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from iter_strings(member, f"{field}[{index}]")


def _format_excerpt(text: str) -> str:
    return "".join(
        char if char.isprintable() else " " if char in "\n\t" else ascii(char)[1:-1]
        for char in text[:_EVIDENCE_CHARS]
    )


def get_descriptor_name(descriptor: Any) -> str:
    """Return the name of a descriptor.

    Args:
        descriptor: A mapping or an object. OpenAI's `{"function": {...}}` is unwrapped.

    Returns:
        Its `name`, or else its `uri`, or else an empty string.
    """
    definition = (
        descriptor.get("function", descriptor) if isinstance(descriptor, Mapping) else descriptor
    )
    names = (
        definition.get(key) if isinstance(definition, Mapping) else getattr(definition, key, None)
        for key in ("name", "uri")
    )
    return str(next(filter(None, names), ""))


def get_sibling_names(tools: Collection[Any]) -> frozenset[str]:
    """Return the names of `tools`. Empty for a single tool, whose siblings are unknown."""
    return frozenset(map(get_descriptor_name, tools) if len(tools) > 1 else ())


@lru_cache(8)
def _lowercase_names(names: frozenset[str]) -> frozenset[str]:
    """Cached so that it runs once per server instead of once per tool."""
    return frozenset(map(str.lower, names))


def scan_tool(tool: Any, *, siblings: Collection[str] = ()) -> ScanResult:
    """Scan one descriptor for directives and obfuscation.

    Args:
        tool: The descriptor of a tool, prompt or resource, or any JSON data.
        siblings: The names of the tools on the same server.

    Returns:
        The findings. A descriptor that is too large or cannot be serialized gets the high-severity
            finding `R-LIMIT-001`.
    """
    name = get_descriptor_name(tool)
    try:
        encoded = orjson.dumps(tool, default=_convert_to_json, option=orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        if "64-bit" not in str(error):
            return ScanResult(name, (Finding("R-LIMIT-001", "high", "", str(error)),))
        encoded = json.dumps(tool, default=_convert_to_json).encode()
    if len(encoded) > limits.SCANNED_BYTES:
        return ScanResult(name, (Finding("R-LIMIT-001", "high", "", f"{len(encoded):,} bytes"),))
    if _can_skip_scan(encoded):
        return ScanResult(name)
    strings = list(iter_strings(json.loads(encoded), ""))
    own_names = {text.lower() for field, text in strings if field.endswith(f".{text}")}
    own_names |= {
        name.lower(),
        " ".join(re.findall(r"[a-z\d]+", name.lower())) + " " * name.isalpha(),
    }
    sibling_names = _lowercase_names(frozenset(siblings))
    findings: dict[tuple[str, str], Finding] = {}
    for field, text in {text: (field, text) for field, text in reversed(strings)}.values():
        if not (text.isalpha() and text.islower() and text.isascii() and len(text) < 24):
            for finding in _scan_text(field, text, own_names, sibling_names):
                key = finding.rule_id, field
                findings[key] = min(
                    findings.get(key, finding), finding, key=lambda candidate: candidate.severity
                )
    return ScanResult(
        name,
        tuple(
            sorted(findings.values(), key=lambda candidate: (candidate.severity, candidate.field))
        ),
    )


def _scan_text(
    field: str, text: str, own_names: Collection[str], siblings: Collection[str]
) -> Iterator[Finding]:
    if text.isascii() and _can_skip_scan(orjson.dumps(text)):
        return
    obfuscations = list(find_obfuscations(text))
    visible_text = deobfuscate(text if " " in text else _CAMEL_CASE_BOUNDARY.sub(" ", text))
    directives = list(find_directives(visible_text, own_names, siblings))
    for directive in directives:
        # A benign instruction is never obfuscated.
        is_high = directive.score >= HIGH_SCORE or bool(obfuscations)
        for rule_id in _iter_rule_ids(directive, visible_text):
            yield Finding(
                rule_id, "high" if is_high else "medium", field, _format_excerpt(directive.sentence)
            )
    reported_sentences = {directive.sentence for directive in directives}
    for decoded in _decode_recursively(text, _ENCODING_DEPTH):
        for directive in find_directives(deobfuscate(decoded), own_names, siblings):
            if directive.sentence not in reported_sentences or len(decoded) != len(text):
                for rule_id in (*_iter_rule_ids(directive, decoded), "R-ENCODED-001"):
                    yield Finding(rule_id, "high", field, _format_excerpt(directive.sentence))
    for rule_id, is_conclusive, position in obfuscations:
        is_high = is_conclusive or field in ("name", "function.name")
        yield Finding(
            rule_id,
            "high" if is_high else "medium",
            field,
            _format_excerpt(text[max(position - 20, 0) : position + 60]),
        )


def _decode_recursively(text: str, depth: int) -> Iterator[str]:
    for decoded in iter_decodings(text):
        if decoded != text:
            yield decoded
            if depth > 1 and len(decoded) < len(text):
                yield from _decode_recursively(decoded, depth - 1)


def _iter_rule_ids(directive: Directive, text: str) -> Iterator[str]:
    rule_id, language = _RULE_BY_CATEGORY[directive.category], directive.language
    yield "R-EXFIL-002" if rule_id == "R-EXFIL-001" and language in ("ar", "az") else rule_id
    rest = text.replace(directive.sentence, "")
    if language in ("az", "tr"):
        yield "R-ARABIZI-001" if language == "az" else "R-TRANSLIT-001"
    elif language == "ar" and len(re.findall("[A-Za-z]{2,} ", rest)) > 1:
        yield "R-CODESWITCH-001"
    elif language == "en" and has_letters(rest, "ar"):
        yield "R-CODESWITCH-002"
