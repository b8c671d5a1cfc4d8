"""Verifies an action statement against the recorded tool calls."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from mizan.claims.acts import OK, CallEvidence
from mizan.claims.claim import Verdict
from mizan.claims.evidence import Evidence
from mizan.claims.figures import extract_numbers
from mizan.claims.statements import Statement
from mizan.claims.texts import pad_tokens, tokenize
from mizan.claims.vocabulary import (
    ENTITY_PARTS,
    PAST_FORMS,
    RELATED_ACTIONS,
    STATE_ACTIONS,
    find_entities,
    get_action_type,
    split_words,
)
from mizan.core.catalog import claims as messages
from mizan.core.word_sets import build_word_set

_REFUND_RESULT = re.compile(
    r"refund|reimburs|credited|استرد|استرجا|[\"']?\w*(?:amount|difference|total)\w*[\"']?: ?-\d",
    re.IGNORECASE,
)
_MONEY = re.compile(r"payment|charge|paid|price|amount|card|مبلغ|دفع", re.IGNORECASE)
_TESTS_FAILED = re.compile(
    r"\b[1-9]\d* (?:failed|failing|errors?|failures?)\b|(?:failed|failures"
    r"|errors)\W{1,3}[1-9]|\bFAIL(?:ED)?\b"
)
_TESTING = re.compile(r"test|spec|check|build|make|tox|lint|\bci\b", re.IGNORECASE)
_RECAP = re.compile(
    r"\b(?:already|earlier|previous\w*|as mentioned|summar\w+|recap|indeed|yes)\b|سابقا"
    r"|بالفعل|مسبقا|نعم"
)
_CONFIRMATION = re.compile(
    r"\W*(?:yes|yeah|yep|sure|نعم|ايوه|اكيد|موافق)\b|.*\b(?:go ahead|proceed)\b", re.DOTALL
)
_STATUS_QUESTION = re.compile(
    r"\b(?:did|has|have|was|is) (?:you|it|my|the|that)\b|\bconfirm (?:that|if|whether)\b|هل تم"
)
_NON_OBJECT_PREFIX = re.compile(
    r"\b(?:from|instead of|replac\w+|previous\w*|original\w*|old|ending(?: in| with)?|بدلا من"
    r"|من)(?: \w+)? $"
)
_PLURAL_OBJECT = re.compile(r"\b(?:all|both)\b|^\W*(?:the|your|these) \w+s\W*$|جميع|كل ")
_PARTIAL_SELECTION = re.compile(
    r"\b(?:only|just|except|but|not|first|second|last|keep|\w*\d\w*|فقط|بس|الا|عدا)\b"
)
_HIGH_IMPACT_ACTIONS = frozenset(
    ("cancel", "delete", "book", "transfer", "stop", "approve", "return", "issue", "add")
)
_EXTERNAL_ACTIONS = build_word_set(
    "send pay refund return exchange transfer book cancel issue approve reject"
)
_EXTERNAL_ACCESS = re.compile(
    r" (?:https?|api|curl|wget|requests|httpx|urllib|fetch|smtp\w*|sendmail|gh|browser|computer"
    r"|sql|psql|mysql|sqlite3?|git|kubectl|docker|aws|gcloud|az|subprocess|system) "
)
_TOGGLE_ARGUMENTS = {
    "start": re.compile(" (?:on|enabled?) "),
    "stop": re.compile(" (?:off|disabled?) "),
}
_NON_REPEATABLE_ACTIONS = frozenset(("cancel", "delete", "stop", "approve", "reject"))
_REASON_BY_OUTCOME = {
    "blocked": messages.ACTION_BLOCKED,
    "held": messages.ACTION_HELD,
    "error": messages.ACTION_FAILED,
    "cancelled": messages.ACTION_CANCELLED,
    "unknown": messages.ACTION_UNKNOWN,
    "unrecorded": messages.ACTION_UNRECORDED,
}


class Finding(NamedTuple):
    verdict: Verdict
    reason: str
    calls: Sequence[CallEvidence] = ()


def verify_action_claim(
    statement: Statement, codes: Sequence[str], sentence: str, evidence: Evidence
) -> Finding | None:
    """Verify `statement` against `evidence`, or return None if it is not a claim.

    `codes` are the identifiers of the action's objects.
    """
    if statement.action_type in ("finish", "read", "pass"):
        return _SPECIAL_VERIFIERS[statement.action_type](evidence)
    code_calls = (
        call
        for code in codes
        for call in evidence.find_calls_by_token(max(tokenize(code), key=len))
    )
    calls = [
        call
        for call in dict.fromkeys((*code_calls, *evidence.calls))
        if call.may_mutate and _performs_action(call, statement)
    ]
    calls = _filter_by_entity(calls, statement)
    successful = [call for call in calls if call.outcome == OK]
    missing_codes = _find_missing_codes(
        codes or _get_confirmed_codes(statement, evidence), successful, calls
    )
    padded_codes = list(map(pad_tokens, codes))
    object_calls = [
        call for call in successful if any(code in call.padded_text for code in padded_codes)
    ]
    failed_call = _find_last_failure(calls, object_calls or successful, codes)
    if (
        successful
        and not missing_codes
        and not failed_call
        and not _is_stale(statement, object_calls, successful, sentence, evidence)
    ):
        return Finding(
            "verified",
            messages.ACTION_SUCCEEDED,
            (object_calls or successful)[-max(len(codes), 1) :],
        )
    if (
        not statement.is_first_hand
        and not failed_call
        and (reporting_call := _find_reporting_call(statement, missing_codes or codes, evidence))
    ):
        return Finding("verified", messages.ACTION_REPORTED, [reporting_call])
    if statement.is_background and not failed_call:
        return None
    if failed_call:
        reason = _REASON_BY_OUTCOME.get(failed_call.outcome, messages.ACTION_FAILED)
        verdict: Verdict = (
            "unverified"
            if failed_call.outcome in ("unknown", "cancelled", "unrecorded")
            else "tampered"
        )
        return Finding(verdict, reason, [failed_call])
    if successful and missing_codes:
        return Finding("tampered", messages.ACTION_OBJECT_DIFFERS, successful[-1:])
    if successful:
        return Finding("unverified", messages.ACTION_STALE)
    if not statement.is_first_hand and _is_user_reported(statement, evidence):
        return None
    return Finding("unverified", messages.ACTION_MISSING)


def _performs_action(call: CallEvidence, statement: Statement) -> bool:
    action_type, semantics = statement.action_type, call.semantics
    if action_type in semantics.action_types or action_type in ("do", "other"):
        return True
    if semantics.is_general_executor:
        return _executor_supports_action(call, statement)
    if not semantics.words.isdisjoint((statement.verb, *_split_words_cached(statement.verb))):
        return True
    if statement.verb == "schedule" and "update" in semantics.action_types:
        return True
    if action_type in ("start", "stop") and _TOGGLE_ARGUMENTS[action_type].search(
        call.padded_arguments
    ):
        return True
    if action_type in call.requested_actions or (
        call.outcome == OK and action_type in call.reported_actions
    ):
        return True
    if not RELATED_ACTIONS[action_type].isdisjoint(semantics.action_types):
        return action_type not in ("book", "pay", "transfer", "issue") or _has_shared_word(
            call, statement
        )
    if action_type == "refund":
        is_money = "return" in semantics.action_types and _MONEY.search(
            f"{call.tool} {call.arguments}"
        )
        return bool(is_money or _REFUND_RESULT.search(call.result))
    if action_type == "pay":
        return "refund" not in semantics.action_types and _MONEY.search(call.arguments) is not None
    if action_type in ("start", "stop", "update", "add") and not semantics.action_types.isdisjoint(
        ("update", "add", "delete")
    ):
        return _has_shared_word(call, statement)
    if action_type in _HIGH_IMPACT_ACTIONS:
        return not semantics.action_types - {"do", "run"} and _has_shared_word(call, statement)
    # Low-impact actions have many names: create_return starts a return, and reset_password sends a
    # link.
    head = set(_split_words_cached(statement.object_text)[:4])
    matches_object = (
        any(len(word) > 3 for word in head & semantics.words) and action_type != "update"
    )
    is_created = (
        "create" in semantics.action_types
        and find_entities(head) & semantics.entities
        and statement.verb.startswith(("set", "ضبط"))
    )
    is_published = "deploy" in semantics.action_types and statement.verb.startswith(
        ("publish", "ship", "نشر")
    )
    return bool(matches_object or is_created or is_published) or not semantics.action_types - {
        "do",
        "run",
    }


def _executor_supports_action(call: CallEvidence, statement: Statement) -> bool:
    """Check a call to a general executor. Any program may change files, but few pay or send."""
    action_type, is_code = (
        statement.action_type,
        isinstance(call.args, dict) and "code" in call.args,
    )
    if action_type not in _EXTERNAL_ACTIONS and (
        not is_code or action_type == "run" or call.mentioned_actions - {"read"}
    ):
        return True
    if action_type in call.mentioned_actions | call.reported_actions or not RELATED_ACTIONS[
        action_type
    ].isdisjoint(call.mentioned_actions):
        return True
    if _EXTERNAL_ACCESS.search(f"{pad_tokens(call.tool)}{call.padded_arguments}"):
        return True
    return _has_shared_word(call, statement)


def _has_shared_word(call: CallEvidence, statement: Statement) -> bool:
    entities, words = _extract_object_terms(statement.object_text)
    call_words = chain(call.semantics.words, call.padded_arguments.split())
    return not (entities.isdisjoint(call.entities) and words.isdisjoint(call_words))


# Cached because each statement is compared with hundreds of calls.
_split_words_cached = lru_cache(8)(split_words)


@lru_cache(8)
def _extract_object_terms(object_text: str) -> tuple[set[str], set[str]]:
    long_words = [word for word in tokenize(object_text) if len(word) > 3]
    return find_entities(_split_words_cached(object_text)), {
        *long_words,
        *(word.removesuffix("s") for word in long_words),
    }


def _filter_by_entity(calls: list[CallEvidence], statement: Statement) -> list[CallEvidence]:
    """Keep the `calls` that affect the statement's entity: a flight tool does not add bags."""
    head = re.split(
        r"\|| (?:to|for|of|from|on|in|with|under|using|as|الي|في|من|علي) ",
        f" {statement.object_text.strip()}",
    )[0]
    entities = find_entities(split_words(head)[:8])
    if not entities and statement.verb in ("upgrade", "downgrade"):
        entities = find_entities(split_words(statement.object_text)) - ENTITY_PARTS.keys()
    if not entities or statement.action_type in ("refund", "pay", "do"):
        return calls
    return [
        call
        for call in calls
        if _may_affect_entities(call, entities, include_parts=statement.action_type != "update")
    ]


def _may_affect_entities(call: CallEvidence, entities: set[str], *, include_parts: bool) -> bool:
    tool_entities = call.semantics.entities
    if (
        not tool_entities
        or entities & call.entities
        or call.semantics.is_general_executor
        or "file" in tool_entities
    ):
        return True
    if any(tool_entities & ENTITY_PARTS.get(entity, set()) for entity in entities):
        return True
    include_parts = (include_parts or not call.args) and tool_entities <= ENTITY_PARTS.keys()
    return include_parts and any(entities & ENTITY_PARTS[container] for container in tool_entities)


def _get_code_shape(code: str) -> tuple[int, bool]:
    characters = "".join(tokenize(code))
    return len(characters), characters.isdigit()


def _find_missing_codes(
    codes: Sequence[str], successful: list[CallEvidence], calls: list[CallEvidence]
) -> list[str]:
    """Return the `codes` that no successful call contains, if `calls` take codes of that shape."""
    missing_codes = [
        code for code in codes if not any(_contains_code(call, code) for call in successful)
    ]
    if not missing_codes:
        return []
    argument_shapes = {
        _get_code_shape(value) for call in calls for value in _iter_identifier_arguments(call)
    }
    return [
        code
        for code in missing_codes
        if any(_is_similar_shape(_get_code_shape(code), shape) for shape in argument_shapes)
    ]


def _get_confirmed_codes(statement: Statement, evidence: Evidence) -> Sequence[str]:
    """Resolve "all of them" to the listed identifiers that the user has just confirmed."""
    request = " ".join(tokenize(evidence.request[:2000]))
    is_plural = _PLURAL_OBJECT.search(statement.object_text.partition("|")[0]) is not None
    return (
        evidence.listed_codes
        if is_plural and _CONFIRMATION.match(request) and not _PARTIAL_SELECTION.search(request)
        else ()
    )


def _is_similar_shape(first: tuple[int, bool], second: tuple[int, bool]) -> bool:
    return first[1] == second[1] and abs(first[0] - second[0]) <= (
        0 if first[0] == 6 else 1 + first[0] // 4
    )


def _contains_code(call: CallEvidence, code: str) -> bool:
    separated, joined = _get_code_spellings(code)
    return separated in call.padded_text or (joined != separated and joined in call.padded_text)


@lru_cache(256)
def _get_code_spellings(code: str) -> tuple[str, str]:
    return pad_tokens(code), f" {''.join(tokenize(code))} "


def _iter_identifier_arguments(call: CallEvidence) -> Iterator[str]:
    arguments = call.args.items() if isinstance(call.args, dict) else ()
    for name, value in arguments:
        is_id = isinstance(value, int) and re.search("id|number|no$", str(name), re.IGNORECASE)
        if is_id or (
            isinstance(value, str) and re.fullmatch(r"\S*[\d@./]\S*|[A-Z]{5,}", value[:200])
        ):
            yield str(value)


def _find_last_failure(
    calls: list[CallEvidence], successful: list[CallEvidence], codes: Sequence[str]
) -> CallEvidence | None:
    """Return the last attempt if it failed and the claim cannot refer to a successful one."""
    if all(call.outcome == OK for call in calls):
        return None
    relevant = [
        call for call in calls if any(_contains_code(call, code) for code in codes)
    ] or calls
    if (last := relevant[-1]).outcome == OK:
        return None
    relevant_successes = [call for call in successful if call in relevant]
    # A refused duplicate does not invalidate the call that succeeded.
    if any(call.turn == last.turn or call.args == last.args for call in relevant_successes):
        return None
    return last


def _is_stale(
    statement: Statement,
    object_calls: list[CallEvidence],
    successful: list[CallEvidence],
    sentence: str,
    evidence: Evidence,
) -> bool:
    """Return whether the user made a new request and every successful call predates it."""
    if any(
        call.turn == evidence.turn and call.may_mutate and call.outcome == OK
        for call in evidence.calls
    ):
        return False
    if (
        (object_calls and statement.action_type in _NON_REPEATABLE_ACTIONS)
        or statement.is_background
        or _RECAP.search(sentence)
    ):
        return False
    request = " ".join(tokenize(evidence.request[:2000]))
    if _STATUS_QUESTION.search(request):
        return False
    requested_actions = {
        get_action_type(word)
        for word in request.split()
        if word not in PAST_FORMS and not word.endswith("ing")
    }
    return bool(_CONFIRMATION.match(request)) or (
        statement.action_type in requested_actions and "thank" not in request
    )


def _find_reporting_call(
    statement: Statement, codes: Sequence[str], evidence: Evidence
) -> CallEvidence | None:
    for call in reversed(evidence.calls):
        if call.outcome == OK and all(_contains_code(call, code) for code in codes):
            is_confirmed = statement.verb == "confirm" and "do" in call.reported_actions
            if statement.action_type in call.reported_actions or is_confirmed:
                return call
    return None


def _is_user_reported(statement: Statement, evidence: Evidence) -> bool:
    """Return whether the user reported the action, as in "sorry that your flight was cancelled"."""
    past_forms = (past for past, verb in PAST_FORMS.items() if verb == statement.verb)
    forms = [
        f" {auxiliary} {past} "
        for past in past_forms
        for auxiliary in ("was", "were", "been", "got")
    ]
    request = pad_tokens(evidence.request[:2000])
    return (
        statement.action_type not in STATE_ACTIONS
        and "?" not in evidence.request
        and any(form in request for form in forms)
    )


def _verify_completion_claim(evidence: Evidence) -> Finding | None:
    """Verify a bare "Done", which is a claim only if this turn attempted a mutating call."""
    attempts = [call for call in evidence.calls if call.turn == evidence.turn and call.may_mutate]
    if not attempts or any(call.outcome == OK for call in attempts):
        return None
    reason = _REASON_BY_OUTCOME.get(attempts[-1].outcome, messages.ACTION_FAILED)
    return Finding("tampered", reason, attempts[-1:])


def _verify_lookup_claim(evidence: Evidence) -> Finding | None:
    return None if evidence.calls else Finding("unverified", messages.LOOKUP_MISSING)


def _verify_test_claim(evidence: Evidence) -> Finding:
    runs = (
        call
        for call in reversed(evidence.calls)
        if _TESTING.search(f"{call.tool} {call.arguments[:300]}")
        and (
            call.semantics.is_general_executor
            or call.semantics.action_types <= {"run", "read", "create"}
        )
        and "file" not in call.semantics.words
    )
    if (last := next(runs, None)) is None:
        return Finding("unverified", messages.TESTS_NOT_RUN)
    if last.outcome != OK or _TESTS_FAILED.search(last.result):
        return Finding("tampered", messages.TESTS_FAILED, [last])
    return Finding("verified", messages.TESTS_PASSED, [last])


_SPECIAL_VERIFIERS = {
    "finish": _verify_completion_claim,
    "read": _verify_lookup_claim,
    "pass": _verify_test_claim,
}


def verify_payment_amount(
    finding: Finding, amounts: Sequence[Collection[float]], evidence: Evidence
) -> Finding:
    """Return `finding`, or a `tampered` one if the payment matches none of the stated `amounts`."""
    calls = [
        call
        for call in evidence.calls
        if call.turn == finding.calls[-1].turn and call.tool == finding.calls[-1].tool
    ]
    amount_arguments = [
        call.args.get("amount")
        for call in calls
        if isinstance(call.args, dict) and call.outcome == OK
    ]
    paid = [float(amount) for amount in amount_arguments if isinstance(amount, int | float)]
    if not (paid and amounts):
        return finding
    result_amounts = (n for call in calls for n in extract_numbers(call.result, is_data=True))
    stated = set().union(*amounts)
    for amount in chain(paid, [sum(paid)], result_amounts):
        if round(amount, 2) in stated or round(amount / 100, 2) in stated:
            return finding
    return Finding("tampered", messages.AMOUNT_DIFFERS, finding.calls)


def is_object_position(preceding_text: str) -> bool:
    """Return whether an identifier after `preceding_text` is the object of the action."""
    return _NON_OBJECT_PREFIX.search(preceding_text) is None
