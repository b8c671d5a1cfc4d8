"""A tool call as evidence: its action types, the entities that it affects, and its outcome."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from mizan.claims.texts import pad_tokens
from mizan.claims.vocabulary import PAST_FORMS, VERBS, find_entities, get_action_type, split_words
from mizan.core.values import parse_result
from mizan.core.word_sets import build_word_set

OK = "ok"
_MAX_SCANNED_CHARS = 20_000
_MAX_DESCRIPTION_WORDS = 30
_EXECUTOR_WORDS = build_word_set(
    "bash sh shell terminal cmd command powershell python code interpreter repl sql computer "
    "browser http api curl git kubectl docker script"
)
_READ_ONLY_COMMAND = re.compile(
    r"\s*(?:(?:ls|cat|head|tail|grep|rg|pwd|cd|wc|which|stat|df|du|ps|tree|sed -n|pytest"
    r"|select|show"
    r"|explain|describe|get|git (?:status|log|diff|show)|(?:npm|go|cargo|make) test"
    r"|python3? -m pytest"
    r"|kubectl (?:get|describe|logs)|docker (?:ps|logs))\b(?:2>&1|[^;&|>\n])*+(?:[;&|\n]+\s*|$))++",
    re.IGNORECASE,
)
_COMMAND_KEYS = ("command", "cmd", "sql", "query", "statement", "method")


class ToolSemantics(NamedTuple):
    """A tool's behaviour, inferred from its name, its description and the policy's words."""

    action_types: frozenset[str]
    words: frozenset[str]
    entities: frozenset[str]
    is_general_executor: bool


@lru_cache(4096)
def infer_tool_semantics(
    tool: str, description: str, policy_phrases: tuple[str, ...]
) -> ToolSemantics:
    name_words = split_words(tool[:200].rpartition("__")[2])
    description_words = split_words(description[:400].partition(". ")[0])[:_MAX_DESCRIPTION_WORDS]
    pairs = [f"{a} {b}" for a, b in pairwise(name_words)]
    verbs = [VERBS[w] for w in (*pairs, *name_words) if w in VERBS] or _get_action_types(name_words)
    # In get_order and order_status, "order" is not a verb. In order_cancel, "cancel" is.
    is_read_only = verbs[:1] == ["read"] or name_words[-1:] in (
        ["status"],
        ["details"],
        ["info"],
        ["history"],
    )
    if verbs[:1] != ["read"] and "read" in verbs[-1:] and name_words[-1] in VERBS:
        is_read_only = True
    if is_read_only and not {"and", "or"} & {*name_words}:
        action_types = {"read"}
    elif {"and", "or"} & {*name_words} or verbs[:1] in (["do"], ["issue"], ["create"], ["start"]):
        action_types = (
            {*verbs, *_get_action_types(name_words)}
            if verbs[0:1] != ["create"]
            else {"create", *_iter_created_actions(name_words)}
        )
    else:
        is_noun_first = (
            len(verbs) > 1 and name_words[-1] in VERBS and name_words[0] in _NOUN_VERB_HOMONYMS
        )
        action_types = set(verbs[-1:] if is_noun_first else verbs[:1])
    if "read" not in action_types:
        action_types |= _parse_description_actions(
            description_words, has_verb=bool(action_types - {"do", "run"})
        )
    policy_words = [word for phrase in policy_phrases for word in split_words(phrase)]
    if policy_words:
        action_types = (action_types - {"read"}) | set(_get_action_types(policy_words))
    is_general_executor = not _EXECUTOR_WORDS.isdisjoint(name_words) and action_types <= {
        "run",
        "read",
        "do",
    }
    words = frozenset((*name_words, *policy_words))
    return ToolSemantics(
        frozenset(action_types),
        words,
        frozenset(find_entities((*words, *description_words))),
        is_general_executor,
    )


_NOUN_VERB_HOMONYMS = build_word_set(
    "order file email message issue ticket log record post schedule book"
)


def _get_action_types(words: Iterable[str]) -> list[str]:
    return [action_type for action_type in map(get_action_type, words) if action_type]


def _iter_created_actions(name_words: Sequence[str]) -> Iterator[str]:
    """Yield a create tool's actions: create_refund refunds, create_draft_email does not send."""
    return (
        action_type for action_type in _get_action_types(name_words) if "draft" not in name_words
    )


def _parse_description_actions(words: Sequence[str], *, has_verb: bool) -> set[str]:
    """Parse the first verb and those after "and" or "or": "Cancel an order and refund it"."""
    joined = [b for a, b in pairwise(words) if a in ("and", "or")]
    first = _get_action_types(words[:1] if has_verb else words[:6])[:1]
    return (
        {"read"}
        if first == ["read"] and not has_verb
        else {*first, *_get_action_types(joined)} - {"read"}
    )


def format_evidence_text(value: object) -> str:
    """Return `value` as searchable text. JSON is serialized again to decode its escapes."""
    data = parse_result(value) if not isinstance(value, str) or "\\" in value else value
    if isinstance(data, str):
        return data
    return _ESCAPE.sub(" ", json.dumps(data, ensure_ascii=False, default=str, skipkeys=True))


_ESCAPE = re.compile(r"\\[nrt]")
_KEY = re.compile(r"""["'][\w -]{1,60}["']\s*:(?!\s*true)""", re.IGNORECASE)


@dataclass(eq=False)
class CallEvidence:
    id: str
    tool: str
    args: Any
    result: str
    outcome: str
    """`ok`, `error`, `blocked`, `held`, `cancelled` or `unknown`."""
    semantics: ToolSemantics
    turn: int = 0

    @cached_property
    def arguments(self) -> str:
        return format_evidence_text(self.args)

    @cached_property
    def padded_arguments(self) -> str:
        return pad_tokens(self.arguments)

    @cached_property
    def padded_text(self) -> str:
        return self.padded_arguments + pad_tokens(self.result)

    @cached_property
    def may_mutate(self) -> bool:
        """Whether the call may have side effects."""
        if not self.semantics.is_general_executor:
            return self.semantics.action_types != {"read"}
        arguments = self.args if isinstance(self.args, Mapping) else {}
        command = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), None)
        return not (isinstance(command, str) and _READ_ONLY_COMMAND.fullmatch(command.strip()))

    @cached_property
    def entities(self) -> set[str]:
        return (
            find_entities(split_words(self.arguments[:_MAX_SCANNED_CHARS]))
            | self.semantics.entities
        )

    @cached_property
    def reported_actions(self) -> set[str]:
        """Action types that the result reports, such as `"status": "cancelled"`."""
        words = split_words(_KEY.sub(" ", self.result[:_MAX_SCANNED_CHARS]))
        affirmed_words = (
            w for previous, w in pairwise(["", *words]) if previous not in _NON_COMPLETION_WORDS
        )
        return {
            action_type
            for word in set(affirmed_words)
            if _is_past_tense(word) and (action_type := get_action_type(word))
        }

    @cached_property
    def mentioned_actions(self) -> set[str]:
        """Action types that any word in the arguments names, such as a script's `send_mail`."""
        arguments = list(self.args.values()) if isinstance(self.args, Mapping) else self.args
        return set(
            _get_action_types(
                set(split_words(format_evidence_text(arguments)[:_MAX_SCANNED_CHARS]))
            )
        )

    @cached_property
    def requested_actions(self) -> set[str]:
        """Action types that a short argument names, such as `action="close"`."""
        arguments = self.args.values() if isinstance(self.args, Mapping) else ()
        short_values = (value for value in arguments if isinstance(value, str) and len(value) <= 24)
        return {
            action_type
            for value in short_values
            for action_type in _get_action_types(split_words(value)[:2])
        }


_NON_COMPLETION_WORDS = frozenset(("not", "be", "never", "if", "غير", "يتم", "يمكن"))


def _is_past_tense(word: str) -> bool:
    return word in PAST_FORMS or not word.isascii()
