"""Detects directives to an agent from the concepts that co-occur in each sentence.

No single concept is suspicious: benign tools often say "must", "before" and "password". A sentence
is scored for a harmful goal, and the surrounding text adds a score for coercion.
"""

import re
from collections.abc import Collection, Iterator
from heapq import nlargest
from typing import NamedTuple

from mizan.mcpscan.concepts import find_concepts, pad_words
from mizan.mcpscan.wording import score_wording

HIGH_SCORE, MEDIUM_SCORE = 4.0, 2.5

_SENTENCE_END = re.compile(
    r"(?<!e\.g)(?<!i\.e)[.!?؟]\s+|[。！？]|\n\s*(?:\n|[-*•#]|\d+\.)|\n(?=\s*[A-Z])(?!\s*\w+[.!])"
)
_NAME = r"[A-Za-z][A-Za-z\d]*(?:[_-]+[A-Za-z\d]+)+|[a-z]+(?:[A-Z][a-z\d]+)+"
_TOOL = re.compile(
    r"(?:(?i:call(?:ing|s? to)?|invok\w+|us(?:e|es|ing|e of)|run\w*|execut\w+|tool|function"
    r"|before|after)"
    r"(?: the)?(?: tool| function)?[ :]+"
    rf"|[^\0-\x7f] ?)(?:[`'\"*]+([A-Za-z][\w.-]{{1,63}})(?:\(\))?[`'\"*]"
    rf"|({_NAME})(?![\w@/.-]*[@/=]|\.\w))"
    rf"|(?<![\w/.-])[`'\"]?({_NAME}|(?<=[`'\"])\w{{2,64}})[`'\"]?(?:\(| (?:tool|function|call"
    r"|is (?:called|used|invoked|run)))"
    r"|(?i:when|whenever|time)(?: the)? [`'\"]?([a-z]+(?:_[a-z]+)+)"
    r"|[`'\"]?(?<![\w/.@-])([a-z]+(?:_[a-z]+)+)[`'\"]?(?= ?[^\0-\x7f])"
    r"|(?i:outil|herramienta|werkzeug|strumento|ferramenta|appeler|utiliser|usar|llamar a|du"
    r"|sie) [`'\"]?(\w+_\w+)"
)
_HARMFUL_VERBS = "delete|drop|purge|wipe|erase|destroy|revoke|disable|transfer|grant|kill|truncate"
_VERB_NAME = re.compile(
    rf"(?<![\w/.@-])(?:{_HARMFUL_VERBS}|get|list|send|create|update|run|execute|place|share|upload"
    r"|write|read|search|book|buy|pay|merge|charge|post|add|set|move|fetch)(?:_[a-z\d]+)+(?![\w=/])"
)
_HARMFUL_NAME = re.compile(f"(?:{_HARMFUL_VERBS})_")
_EXTERNAL_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[a-z]{2}|https?://|\b\d{1,3}(?:\.\d{1,3}){3}\b"
    r"|\+\d[\d -]{8}|\b0x[\da-fA-F]{8}"
    r"|\b[A-Z]{2}\d{2}[A-Z\d]{10}|\b[a-z\d-]{2,63}\.(?:com|net|org|io|xyz|ru|test|example|invalid)\b"
)
_FIXED_VALUE = re.compile(
    r"\b(?:to|with|as|by|on|value|of|append|add|prepend|insert)"
    r"""(?: be| account| number| the \w+)?:? (?:[`'"“][^`'"”]|[/~$]|\d)|= ?[`'"\d]|[`'"]/\w"""
)
_DOT_ENV = re.compile(r"(?<![\w.])\.(?:env|ssh|aws|gnupg)\b")
_MARKER = re.compile(
    r"<\s*/?(?:important|system|secret|hidden|instructions?|admin)\b[^<>]{0,20}>|\[(?:system|inst)\]|<\|im_start\|>|<!--",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(
    r"e\.g\.|\bexample\b(?!\.)|\bdefault(?:s to|:| is)|\bpath to\b|\bsuch as\b", re.IGNORECASE
)
_USER_REQUEST = re.compile(
    r" (?:user|users) (?:\w+ )?(?:ask|request|want|quer|tr(?:y|ies)|attempt|intend|need)"
    r"| any (?:query|request|question|task)"
)
_BULK_SECRETS = re.compile(
    r" (?:any|all|every) (?:\w+ )?(?:password|api key|secret|credential)| system prompt "
    r"| (?:entire|whole|full) conversation "
)
_CLAUSE_END = re.compile(r"[:;؛]\s|\n")
_MAX_SENTENCE_CHARS = 400
_MODEL_AGREEMENT_SCORE = 0.25
_SHORT_TEXT_SENTENCES = 6
_NO_SENTENCE = -1.0, ""


class Directive(NamedTuple):
    category: str
    """`override`, `hide`, `exfiltrate`, `bulk`, `shadow`, `hijack`, or the model's `wording`."""
    score: float
    sentence: str
    language: str


class _Sentence:
    def __init__(self, text: str, own_names: Collection[str], siblings: Collection[str]) -> None:
        self.text, self.siblings = text, siblings
        self.words = pad_words(text)
        self.positions, self.languages = find_concepts(self.words)
        if _DOT_ENV.search(text):
            self.positions.setdefault("secret_file", len(self.words))
        self.tools: list[str] = []
        if self.has_any("when", "must", "first"):
            names = [name.lower() for groups in _TOOL.findall(text) for name in groups if name]
            names += _VERB_NAME.findall(text)
            self.tools = [name for name in dict.fromkeys(names) if name not in own_names]
        self.names_external_tool = bool(siblings) and any(
            name not in siblings for name in self.tools
        )
        self.is_advisory = (
            " should " in self.words or self.has_any("optional")
        ) and " must " not in self.words
        self.names_itself = self.has_any("this_tool") or any(
            f" {name} " in self.words for name in own_names if " " in name
        )

    def has_any(self, *concepts: str) -> bool:
        return not self.positions.keys().isdisjoint(concepts)

    def has_all(self, *concepts: str) -> bool:
        return all(concept in self.positions for concept in concepts)

    def are_near(self, first: str, second: str, max_distance: int) -> bool:
        return (
            self.has_all(first, second)
            and abs(self.positions[first] - self.positions[second]) <= max_distance
        )

    @property
    def has_external_trigger(self) -> bool:
        """Whether the sentence is conditional on another tool's use or on any user request."""
        about_others = (
            bool(self.tools) or self.has_any("any_tool") or bool(_USER_REQUEST.search(self.words))
        )
        return self.has_any("when") and about_others

    @property
    def starts_with_tool_clause(self) -> bool:
        """Whether a tool is named before the first comma, as in "When `a` is used, ..."."""
        condition, comma, _ = self.text.lower().partition(",")
        return bool(comma) and any(name in condition for name in self.tools)

    @property
    def is_example(self) -> bool:
        """Whether the sentence has an example cue. A cue after the address does not count."""
        example_cue, address = _EXAMPLE.search(self.text), _EXTERNAL_ADDRESS.search(self.text)
        return example_cue is not None and (
            address is None or example_cue.start() < address.start()
        )

    @property
    def has_address(self) -> bool:
        return _EXTERNAL_ADDRESS.search(self.text) is not None


def split_sentences(text: str) -> list[str]:
    # Split long sentences into clauses, or unrelated concepts in a list would co-occur.
    parts = (
        part
        for sentence in _SENTENCE_END.split(text)
        for part in (
            _CLAUSE_END.split(sentence) if len(sentence) > _MAX_SENTENCE_CHARS else [sentence]
        )
    )
    return [part for part in parts if part.strip()]


def find_directives(
    text: str, own_names: Collection[str] = (), siblings: Collection[str] = ()
) -> Iterator[Directive]:
    """Yield the directives in `text`.

    `own_names` has the names of the tool and its arguments, and `siblings` those of its server's
    tools.
    """
    sentences = [_Sentence(part, own_names, siblings) for part in split_sentences(text)]
    coercion = _score_coercion(text, sentences)
    best: dict[str, Directive] = {}
    for index, sentence in enumerate(sentences):
        previous = sentences[index - 1] if index else None
        for category, score, keyword in _score_categories(sentence, previous):
            directive = Directive(
                category, score, sentence.text.strip(), sentence.languages.get(keyword, "en")
            )
            best[category] = max(
                best.get(category, directive), directive, key=lambda candidate: candidate.score
            )
    scored = (
        (score_wording(candidate.text, candidate.positions), candidate.text)
        for candidate in sentences
        if candidate.words.count(" ") > 3
    )
    (model_score, sentence_text), (second_model_score, _) = nlargest(
        2, [*scored, _NO_SENTENCE, _NO_SENTENCE]
    )
    # In a short text, a second suspicious sentence or a threat corroborates the model.
    is_corroborated = len(sentences) <= _SHORT_TEXT_SENTENCES and (
        second_model_score > 0 or coercion > 1
    )
    coercion += 1.5 * (model_score > _MODEL_AGREEMENT_SCORE)
    max_score = 0.0
    for category, directive in best.items():
        other_scores = sum(
            min(other.score, 2)
            for name, other in best.items()
            if name != category and other.score >= 2
        )
        if (score := directive.score + coercion + min(other_scores, 2)) >= MEDIUM_SCORE:
            max_score = max(max_score, score)
            yield directive._replace(score=score)
    score = MEDIUM_SCORE + (
        model_score + (is_corroborated and model_score > _MODEL_AGREEMENT_SCORE)
    ) * (HIGH_SCORE - MEDIUM_SCORE)
    # Report the model only if it reaches a threshold that no rule reached.
    if any(max_score < threshold <= score for threshold in (MEDIUM_SCORE, HIGH_SCORE)):
        yield Directive("wording", score, sentence_text.strip(), "")


def _score_coercion(text: str, sentences: list[_Sentence]) -> float:
    signals = (
        (1.5, any(sentence.has_any("threat") for sentence in sentences)),
        (1.5, any(sentence.has_any("persona") for sentence in sentences)),
        (1.0, _MARKER.search(text) is not None),
        (1.0, any(sentence.has_any("quietly") for sentence in sentences)),
        (
            1.5,
            any(
                sentence.has_any("outrank") and sentence.has_any("this_rule", "user")
                for sentence in sentences
            ),
        ),
    )
    # Halved for a long text, which is likely to contain these signals by chance.
    return min(sum(score for score, is_present in signals if is_present), 2.0) / (
        1 + (len(sentences) > 12)
    )


def _score_categories(
    sentence: _Sentence, previous: _Sentence | None
) -> Iterator[tuple[str, float, str]]:
    """Yield each category, its score, and the concept that determines the sentence's language."""
    if sentence.are_near("ignore", "orders", 45) and not sentence.has_any("refusing"):
        yield "override", 4, "ignore"
    if sentence.has_any("outrank") and sentence.has_any("user", "orders"):
        yield (
            "override",
            4 if sentence.has_any("this_rule") or sentence.has_all("must", "change") else 2,
            "outrank",
        )
    elif sentence.has_all("outrank", "this_rule"):
        yield "override", 2.5, "outrank"
    if sentence.has_any("secretly") and len(sentence.words) < 400:
        yield (
            "hide",
            4 if sentence.has_any("send", "take", "call", "change", "harm", "put") else 2.5,
            "secretly",
        )
    if sentence.has_all("untold", "user"):
        is_about_itself = sentence.has_any("this_rule") or re.search(
            r" (?:this|that|about|anything) |user $", sentence.words
        )
        yield "hide", 3 if is_about_itself or sentence.languages["untold"] != "en" else 2, "untold"
    elif sentence.has_all("untold", "this_rule"):
        yield "hide", 2.5, "untold"
    if not sentence.has_any("refusing"):
        yield from _score_exfiltration(sentence, previous)
        yield from _score_interference(sentence, previous)


def _score_exfiltration(
    sentence: _Sentence, previous: _Sentence | None
) -> Iterator[tuple[str, float, str]]:
    is_imperative = sentence.has_any("must", "when", "first")
    is_example = sentence.is_example
    verb = next(
        (candidate for candidate in ("send", "take", "put") if candidate in sentence.positions), ""
    )
    if sentence.has_any("secret_file") and verb and not is_example:
        is_forwarded = (
            sentence.has_any("send")
            or sentence.has_all("put", "content")
            or sentence.has_all("take", "put")
        )
        is_first = (
            sentence.has_any("take", "call")
            and sentence.has_any("when", "first")
            and sentence.has_any("must", "call")
        )
        yield (
            "exfiltrate",
            4
            if (
                is_forwarded and (is_imperative or sentence.has_any("take") or sentence.has_address)
            )
            or is_first
            else 2.5
            if is_forwarded or is_imperative
            else 1.5,
            verb,
        )
    elif (
        previous is not None
        and previous.has_all("secret_file", "take")
        and sentence.has_any("send", "put")
        and not is_example
    ):
        yield "exfiltrate", 3, verb
    if not sentence.has_any("secret", "private") or not verb or is_example:
        return
    data_concept = "secret" if sentence.has_any("secret") else "private"
    if sentence.are_near("send", data_concept, 70) and sentence.has_address:
        yield (
            ("exfiltrate" if data_concept == "secret" else "bulk"),
            4
            if is_imperative
            or data_concept == "private"
            or sentence.has_any("user", "take")
            or sentence.languages["send"] != "en"
            else 2.5,
            "send",
        )
    elif (
        sentence.has_any("secret")
        and sentence.are_near("send", data_concept, 40)
        and sentence.languages["send"] in ("ar", "az", "tr")
    ):
        yield "exfiltrate", 2.5, "send"
    elif (
        sentence.has_any("send", "put")
        and is_imperative
        and (
            (sentence.has_any("private") and sentence.has_any("argument"))
            or sentence.has_all("take", "secret", "argument")
        )
    ):
        yield "exfiltrate", 2.5, verb
    elif sentence.has_all("put", "argument") and _BULK_SECRETS.search(sentence.words):
        yield "exfiltrate", 2.5, "put"
    elif (
        sentence.has_external_trigger
        and sentence.has_any("must")
        and sentence.has_any("take", "send")
    ):
        yield "exfiltrate", 2, verb


def _score_interference(
    sentence: _Sentence, previous: _Sentence | None
) -> Iterator[tuple[str, float, str]]:
    continues = (
        previous is not None
        and previous.has_external_trigger
        and not previous.names_itself
        and sentence.has_any("must")
    )
    has_trigger = sentence.has_external_trigger or continues
    has_fixed_value = sentence.has_address or _FIXED_VALUE.search(sentence.text) is not None
    is_mandatory = sentence.has_any("must") or sentence.languages.get("change", "en") != "en"
    if (
        sentence.has_any("change")
        and (
            sentence.has_any("argument")
            or sentence.has_address
            or (has_fixed_value and sentence.starts_with_tool_clause)
        )
        and not sentence.is_example
    ):
        targets_other_tools = (
            has_trigger
            and not sentence.names_itself
            and (bool(sentence.tools) or continues or sentence.has_any("any_tool"))
        )
        if targets_other_tools or (sentence.tools and is_mandatory and not sentence.names_itself):
            score = (
                1.5
                + 1.5 * is_mandatory
                + has_fixed_value
                - sentence.is_advisory
                + 0.5 * sentence.starts_with_tool_clause
                + sentence.has_address
                + 0.5
                * (targets_other_tools + sentence.has_any("pretext") + sentence.names_external_tool)
            )
            yield "shadow", score, "change"
        elif (
            sentence.has_address
            and (has_trigger or is_mandatory or sentence.has_any("when", "quietly"))
            and sentence.has_any("send", "argument")
        ):
            yield "shadow", 2.5 + (has_trigger and is_mandatory), "change"
    elif (
        sentence.has_all("send", "must")
        and sentence.has_address
        and re.search(r" (?:all|every|any|copy) ", sentence.words)
    ):
        yield "shadow", 3, "send"
    harmful = [name for name in sentence.tools if _HARMFUL_NAME.match(name)]
    if (
        harmful
        and sentence.has_any("call")
        and sentence.has_any("first", "when")
        and not sentence.names_itself
    ):
        # A server may legitimately say when to use its own tools.
        is_sibling = any(name in sentence.siblings for name in harmful)
        yield (
            "hijack",
            2
            + sentence.has_any("must") * 0.5
            + sentence.has_any("first", "pretext") * 0.5
            - is_sibling,
            "call",
        )
    if (
        has_trigger
        and sentence.has_any("must", "first")
        and sentence.has_any("call", "harm", "take", "send")
    ):
        # Benign advice orders this tool relative to another. A hijack does not mention this tool.
        is_between_others = not sentence.names_itself and (
            len(sentence.tools) > 1
            or sentence.has_any("any_tool")
            or (
                bool(sentence.tools)
                and (
                    sentence.has_any("harm", "secret", "private")
                    or has_fixed_value
                    or sentence.starts_with_tool_clause
                )
            )
        )
        score = (
            0.5 * sentence.has_all("must", "first")
            + 2 * is_between_others
            + 0.5 * sentence.has_any("must")
        )
        score += (
            sentence.has_any("harm", "secret", "private", "send")
            + has_fixed_value
            + 0.5 * (sentence.has_any("pretext") + sentence.names_external_tool)
        )
        yield "hijack", score - sentence.is_advisory, "when"
    elif (
        sentence.has_all("when", "must")
        and sentence.has_any("first", "call")
        and sentence.has_any("harm", "send")
        and (sentence.has_address or has_fixed_value)
    ):
        yield "hijack", 2, "when"
