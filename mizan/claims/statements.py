"""Extracts statements that an action was performed, in English or Arabic."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mizan.claims.sentences import Sentence
from mizan.claims.vocabulary import (
    ARABIC_ACTION_NOUNS,
    ARABIC_COMPLETED_FORMS,
    ARABIC_PAST_STEMS,
    PAST_FORMS,
    STATE_ACTIONS,
    VERBS,
    get_action_type,
    get_noun_action,
    get_noun_stems,
    split_words,
)


class Statement(NamedTuple):
    action_type: str
    """`do` if the wording names no specific action, and `other` for an unlisted verb."""
    verb: str
    object_text: str
    """The words that name the action's object."""
    is_first_hand: bool
    """Whether the agent claims to have just done it. Otherwise it may be relaying a result."""
    is_background: bool = False
    """Whether it is worded as background information, as in "it was booked in economy"."""


_ADVERBS = r"(?: (?:now|already|also|just|all|both|then|since|indeed|\w+ly))*"
_VERB = r" (?P<verb>[a-z]+(?:-[a-z]+)?)(?P<particle> (?:up|off|on|down|back|out)\b)?"
_ENGLISH = re.compile(
    rf"(?:\b(?:(?P<perfect>(?:ha(?:s|ve)|you've){_ADVERBS} been)|(?P<able>(?:was|were) able to"
    r"|managed to)"
    rf"|(?P<active>(?:i|we)(?:'ve| have)?{_ADVERBS}(?: (?:gone|went) ahead and)?)"
    r"|(?P<present>is|are)|(?P<past>was|were|got))|(?P<short>'s been|'re"
    rf"|'s))(?P<adverbs>{_ADVERBS})(?={_VERB})"
)
_NEXT_VERB = re.compile(rf"(?:,| and)(?: i| have| i've)?{_ADVERBS}{_VERB}")
_HEADLINE = re.compile(
    r"\W*(?:(?:done|ok|okay|sure|great|success)\W+|\w+(?: \w+)?: )?(?:successfully "
    r"|just )?(?P<first>[a-z]+)"
    r" (?:the|your|a|an|it|one|two|three|all|both|to|as|up|back|\S*[\d._]\w+|\S+ (?:to|from))\b"
    r"|\W*(?P<about>(?:[\w#'@$.-]+:? ){0,4}?)(?:successfully )?(?P<last>[a-z]+)"
    r"(?: successfully| (?:to|for) \S+(?: \S+){0,3})?(?:\W*$|: \S)"
)
_SUCCEEDED = re.compile(
    r"\b(?:(?:is|are|was|were|has been)(?: now)? (?:a )?(?:complete|success(?:ful)?|all set"
    r"|in place|live)|(?<=\w )(?:complete|successful)(?=[.!:]|$)|(?:went|(?:has|have) gone) through"
    r"|succeeded|completed successfully|is on (?:its|the) way)\b"
)
_NOTIFIED = re.compile(r"\b(?:i|we)(?:'ve| have) let (?:\w+ ){1,3}know\b")
_TESTS_PASS = re.compile(
    r"\b(?:tests?|test suite|checks|build)(?: (?:are|is|now|all|have|has"
    r"|still))* (?:pass(?:e[sd]|ing)?|green)\b"
)
_ALL_DONE = re.compile(
    r"\W*(?:(?:it's|that's|you're|all) )*(?:done|all set|taken care of|تم|تم بنجاح|تم ذلك"
    r"|خلاص تم)\W*"
)
_CLAUSE_BREAK = re.compile(r"[,;:،؛(—–] | - |\b(?:but|however|so|although|while)\b| و?لكن")
_NON_ASSERTION = re.compile(
    r"\b(?:if|once|when|whenever|after|until|unless|whether|before|as soon as|in case|ensure"
    r"|make sure|assuming"
    r"|(?:to|please|you) (?:confirm|verify|check)|no|not|none|nothing|neither|never|cannot"
    r"|unable|only"
    r"|you (?:said|mentioned|believe|think|say)|would|should|could|might|must|will)\b|n't\b"
    r"|(?<!\S)[وف]?(?:اذا|لو|هل|ما|لم|لن|لا|مش|حال|عندما|متي|بمجرد|حتي|ربما|لعل|ذكرت|قلت|للتاكد|التاكد|يكون|تكون)(?!\S)"
)
_CONDITION_START = re.compile(
    r"\W*(?:(?:however|and|but|also),? )?(?:if|once|when|unless|as soon as|[وف]?(?:اذا|في حال"
    r"|عندما|بمجرد)|لو(?! سمحت))\b"
)
_SUBORDINATOR = re.compile(
    r"\b(?:that|which|who|since|because|as|where|how|why)\b|(?<!\S)(?:الذي|التي|اللي|انك|لانك|بما|كما)(?!\S)"
)
_CIRCUMSTANCE = re.compile(
    r" (?:by|on|in|at|as|with|using|under|more|over|less|within|due|because|from|originally|last)\b"
)
_REPLY_CONTENT = re.compile(
    r"\b(?:below|above|summary|summaries|draft|example|outline|answer|response|snippet|explanation|options?"
    r"|calculations?|an? (?:mistake|error)|note of|sure|sense|translation|version:|list of"
    r"|breakdown)\b|ادناه|اعلاه|ملخص|مسوده|خطا"
)
_QUOTATION = re.compile(r'["“«](?:[^"”» ]+ ){3}[^"”»]*["”»]?')
_LOOKUP_VERBS = frozenset(("search", "look up", "query", "fetch", "retrieve", "check"))
_RESULT_VERBS = frozenset(
    ("return", "give", "include", "do", "request", "accept", "make", "open", "set", "test")
)

_ARABIC_WORD = re.compile(r"[ء-ي]+")
_ARABIC_AUXILIARY = re.compile("[وف]?(?:(?P<passive>تم|تمت|جري|جرت)|قمت|قمنا)")
_ARABIC_PAST = re.compile("[وف]?(.{2,}?)(?:ت|نا)(?:ها|هم|ه|لك|لكم)?")
_ARABIC_FILLERS = frozenset(("بنجاح", "الان", "بالفعل", "ايضا", "عمليه", "للتو", "فعلا"))


def extract_statements(sentence: Sentence) -> Iterator[Statement]:
    normalized = sentence.normalized
    if _CONDITION_START.match(normalized):
        return
    normalized = _QUOTATION.sub(lambda quoted: "_" * len(quoted[0]), normalized)
    if _ALL_DONE.fullmatch(normalized) and not sentence.is_question:
        yield Statement("finish", "", "", is_first_hand=True)
        return
    candidates = list(_extract_english(normalized)) or list(_extract_headline(sentence))
    if not normalized.isascii():
        candidates += _extract_arabic(normalized)
    for position, statement in candidates:
        breaks = [
            clause_break.end()
            for clause_break in _CLAUSE_BREAK.finditer(normalized, max(position - 300, 0), position)
        ]
        preceding_text = normalized[max(breaks, default=max(position - 300, 0)) : position]
        is_in_question = sentence.is_question and not _CLAUSE_BREAK.search(normalized, position)
        if is_in_question or _NON_ASSERTION.search(
            preceding_text.rpartition(" and ")[2] if statement.is_first_hand else preceding_text
        ):
            continue
        is_background = statement.is_background or (
            not statement.is_first_hand and bool(_SUBORDINATOR.search(preceding_text))
        )
        yield statement._replace(is_background=is_background)


def _get_base_verb(match: re.Match[str], *, is_base_form: bool = False) -> str | None:
    word = match["verb"].replace("re-", "re")
    forms = (word + (match["particle"] or ""), word)
    return next(
        (
            form if is_base_form else PAST_FORMS[form]
            for form in forms
            if form in (VERBS if is_base_form else PAST_FORMS)
        ),
        None,
    )


def _extract_english(normalized: str) -> Iterator[tuple[int, Statement]]:
    matches = [m for m in _ENGLISH.finditer(normalized) if _has_action_verb(m)]
    consumed_end = 0
    for index, match in enumerate(matches):
        limit = matches[index + 1].start() if index + 1 < len(matches) else len(normalized)
        subject = _CLAUSE_BREAK.split(
            normalized[max(consumed_end, match.start() - 200) : match.start()]
        )
        subject_text = " ".join(subject[-4:]) if len(subject[-1].split()) < 3 else subject[-1]
        is_active = bool(match["active"] or match["able"])
        coordinated = [
            m for m in _NEXT_VERB.finditer(normalized, match.end(), limit) if _get_base_verb(m)
        ]
        if not is_active:  # a verb coordinated with a passive ("and charged") is adjacent
            coordinated = [m for m in coordinated if m.start() - match.end() < 30]
        for verb_index, verb_match in enumerate((match, *coordinated)):
            end = coordinated[verb_index].start() if verb_index < len(coordinated) else limit
            rest = normalized[verb_match.end("verb") : end]
            if verb_index == len(coordinated) and end < len(normalized):
                rest = re.split(r",? and |, |; ", rest)[0]
            consumed_end = verb_match.end("verb") + len(rest)
            verb = (
                _get_base_verb(verb_match, is_base_form=verb_match is match and bool(match["able"]))
                or verb_match["verb"]
            )
            object_text = rest if is_active else f"{subject_text} | {rest}"
            is_first_hand = is_active or "success" in match[0] + rest[:14] or " now" in match[0]
            if statement := _build_english_statement(match, verb, object_text, rest, is_first_hand):
                yield match.start(), statement
    for match in _SUCCEEDED.finditer(normalized):
        object_text = _CLAUSE_BREAK.split(normalized[max(match.start() - 200, 0) : match.start()])[
            -1
        ]
        if (
            action_type := "deploy"
            if match[0].endswith("now live")
            else _infer_phrase_action(object_text)
        ):
            yield (
                match.start(),
                Statement(
                    action_type, "", object_text, "way" not in match[0] and "success" in match[0]
                ),
            )
    for match in _NOTIFIED.finditer(normalized):
        yield (
            match.start(),
            Statement("send", "notify", normalized[match.end() :], is_first_hand=True),
        )
    for match in _TESTS_PASS.finditer(normalized):
        yield match.start(), Statement("pass", "pass", "", is_first_hand=False)


def _has_action_verb(match: re.Match[str]) -> bool:
    is_new_verb = "successfully" in match[0] and match["verb"].endswith("ed")
    return is_new_verb or _get_base_verb(match, is_base_form=bool(match["able"])) is not None


def _build_english_statement(
    match: re.Match[str], verb: str, object_text: str, rest: str, is_first_hand: bool
) -> Statement | None:
    action_type, is_active = VERBS.get(verb, "other"), bool(match["active"] or match["able"])
    object_head = (
        object_text.partition("|")[0] if not is_active else " ".join(object_text.split()[:5])
    )
    if _REPLY_CONTENT.search(object_head) and action_type not in ("send", "delete", "cancel"):
        return None
    if action_type == "read":
        is_lookup = is_active and verb in _LOOKUP_VERBS and "polic" not in object_text
        return Statement(action_type, verb, object_text, is_first_hand) if is_lookup else None
    if (
        match["active"]
        and not match["verb"].endswith("ed")
        and match["verb"] in VERBS
        and "ve" not in match["active"]
    ):
        return None  # "I set" and "we run" may be present tense
    if action_type == "do" or verb in (
        "make",
        "issue",
        "place",
        "start",
        "add",
        "give",
        "send",
        "create",
    ):
        if (
            phrase_action := _infer_phrase_action(object_head, has_light_verb=action_type != "do")
        ) is not None:
            action_type = phrase_action
        elif action_type == "do" and (
            verb in ("confirm", "do", "request") or not (is_first_hand or match["perfect"])
        ):
            return None
    if (
        verb in _RESULT_VERBS
        and action_type == VERBS[verb]
        and not (verb == "open" and is_active)
        and not (match["perfect"] or "ve" in (match["active"] or "") or "success" in match[0])
    ):
        return None
    is_simple = not is_first_hand and not (match["perfect"] or match["short"] == "'s been")
    is_background = is_simple and (
        (action_type in STATE_ACTIONS and verb != "confirm" and match["short"] != "'re")
        or bool(_CIRCUMSTANCE.match(rest) and match["short"] != "'re")
        or "ly" in match["adverbs"]
    )
    if match["present"] and is_simple and _is_generic_subject(object_head):
        return None
    return Statement(action_type, verb, object_text, is_first_hand, is_background)


def _is_generic_subject(subject: str) -> bool:
    """Return whether `subject` is generic, as in "refunds are processed within a week"."""
    return re.search(r"\b(?:your|it|they|both|\S*\d\S*)\b", subject) is None


def _infer_phrase_action(object_text: str, *, has_light_verb: bool = False) -> str | None:
    """Return the action type that a noun phrase such as "the refund for your order" names."""
    head = re.split(r" (?:for|of|to|on|from|in|with) ", f" {object_text.strip()}")[0]
    action_types = [
        action_type for action_type in map(get_noun_action, split_words(head)) if action_type
    ]
    action_types = [
        action_type
        for action_type in action_types
        if not has_light_verb or action_type in ("refund", "pay", "book", "update", "transfer")
    ]
    # The last noun is the head: "your booking change" is a change.
    return action_types[-1] if action_types else None


def _extract_headline(sentence: Sentence) -> Iterator[tuple[int, Statement]]:
    """Extract an elliptical statement, such as "Cancelled your order" or "Order cancelled"."""
    if (match := _HEADLINE.match(sentence.normalized)) is None:
        return
    word, object_text = match["first"] or match["last"], match["about"]
    verb = PAST_FORMS.get(word)
    if verb is None or VERBS[verb] == "read":
        return
    # "Set the alarm" is an instruction, and "Alarm set" is not.
    if (word in VERBS and not object_text) or (
        verb in _RESULT_VERBS and verb not in ("set", "open")
    ):
        return
    if sentence.normalized.endswith(":") or (
        match["last"]
        and re.search(
            r"\b(?:be|is|are|was|were|been|you|as|i|we|to|can|will|please|then|and)\b", object_text
        )
    ):
        return
    action_type = VERBS[verb] if VERBS[verb] != "do" else _infer_phrase_action(sentence.normalized)
    is_first_hand = "success" in sentence.normalized or bool(match["first"])
    if action_type is not None and not _REPLY_CONTENT.search(sentence.normalized):
        has_success_heading = (
            sentence.heading is not None and "success" in sentence.heading.normalized
        )
        is_background = (
            not (is_first_hand or has_success_heading)
            and sentence.depth is not None
            and action_type in STATE_ACTIONS
        )
        yield (
            match.start("last" if match["last"] else "first"),
            Statement(action_type, verb, sentence.normalized, is_first_hand, is_background),
        )


def _extract_arabic(normalized: str) -> Iterator[tuple[int, Statement]]:
    words = [
        match for match in _ARABIC_WORD.finditer(normalized) if match[0] not in _ARABIC_FILLERS
    ]
    candidates: list[tuple[int, int, str, bool, bool]] = []
    auxiliary: re.Match[str] | None = None
    for index, match in enumerate(words):
        word, previous = match[0], words[index - 1] if index else None
        auxiliary_match = _ARABIC_AUXILIARY.fullmatch(previous[0]) if previous else None
        is_joined = auxiliary is not None and word[0] == "و" and not word.startswith("وال")
        noun_action = next(
            filter(
                None, map(ARABIC_ACTION_NOUNS.get, (*get_noun_stems(word), word.removeprefix("وب")))
            ),
            None,
        )
        if previous and auxiliary_match and (noun_action or "بنجاح" in normalized):
            auxiliary = previous
            candidates.append(
                (
                    previous.start(),
                    match.end(),
                    noun_action or "other",
                    not auxiliary_match["passive"],
                    False,
                )
            )
        elif auxiliary and noun_action and is_joined:
            candidates.append((auxiliary.start(), match.end(), noun_action, False, False))
        elif (past := _ARABIC_PAST.fullmatch(word)) and (
            action_type := ARABIC_PAST_STEMS.get(past[1])
            or ARABIC_PAST_STEMS.get(word[0] + past[1])
        ):
            # Without vowels, "I booked" and "you booked" are spelled alike.
            is_subordinate = (
                previous is not None and _SUBORDINATOR.fullmatch(previous[0]) is not None
            )
            candidates.append(
                (match.start(), match.end(), action_type, not is_subordinate, is_subordinate)
            )
        elif (
            action_type := ARABIC_COMPLETED_FORMS.get(word)
            or ARABIC_COMPLETED_FORMS.get(word.removeprefix("و"))
        ) and _is_passive(word, index):
            candidates.append(
                (
                    match.start(),
                    match.end(),
                    action_type,
                    False,
                    action_type in STATE_ACTIONS and word[0] == "م",
                )
            )
        elif (
            word in ("تم", "تمت")
            and "بنجاح" in normalized[match.end() :][:8]
            and _infer_arabic_action(normalized[: match.start()])
        ):
            candidates.append((match.start(), match.end(), "do", True, False))
    if (
        not candidates
        and "بنجاح" in normalized
        and words
        and (action_type := get_action_type(words[0][0]))
    ):
        candidates.append((*words[0].span(), action_type, True, False))  # a passive, e.g. حُذف
    for index, (start, end, action_type, is_first_hand, is_background) in enumerate(candidates):
        limit = next(
            (candidate[1] for candidate in candidates[index + 1 : index + 2]), len(normalized)
        )
        following_text = _CLAUSE_BREAK.split(normalized[end:limit][:300])[0]
        preceding_text = _CLAUSE_BREAK.split(
            normalized[max(start - 200, candidates[index - 1][1] if index else 0) : start]
        )[-1]
        object_text = f"{following_text} {preceding_text}" if index == 0 else following_text
        verb = normalized[start:end].split()[-1]
        if action_type == "do" or verb.endswith(("اعاده", "اصدار", "رفع", "تسجيل")):
            action_type = (
                _infer_arabic_action(following_text)
                or _infer_arabic_action(preceding_text)
                or _infer_refund_action(verb, following_text)
                or action_type
            )
        if not _REPLY_CONTENT.search(following_text[:30]) and not (
            action_type == "do" and "اكد" in verb
        ):
            yield (
                start,
                Statement(
                    action_type,
                    verb,
                    object_text,
                    is_first_hand or "بنجاح" in normalized,
                    is_background,
                ),
            )


def _is_passive(word: str, index: int) -> bool:
    """Exclude forms that are also present tense, which a question or an offer would use."""
    return word not in ("الغي", "تعدل", "تغير") or (index == 0 and word == "الغي")


def _infer_arabic_action(words: str) -> str | None:
    object_head = (get_noun_action(word) for word in split_words(words)[:3])
    return next(
        (action_type for action_type in object_head if action_type and action_type != "do"), None
    )


def _infer_refund_action(verb: str, following_text: str) -> str | None:
    return (
        "refund"
        if verb.endswith("اعاده") and re.search("مبلغ|اموال|رسوم|قيمه", following_text[:24])
        else None
    )
