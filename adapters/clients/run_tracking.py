"""Finds the run that a request continues, when the application supplies no run id.

Each response saves its run id under keys that the next request can derive from its own history.
Existing stores contain these keys and values, so their format must not change.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from mizan.core.content import extract_content_texts
from mizan.core.errors import MizanError
from mizan.core.strict_json import loads
from mizan.middleware.messages import get_user_texts

from .formats import ApiFormat, JsonObject, RequestedCall, iter_dicts
from .session import ClientState

StoreKey = tuple[str, ...]
"""A key in the store's key-value table whose value is a run id."""

_RANDOM_ID = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9]|[a-z]*[A-Z])[A-Za-z0-9]{9,}\Z")
_CALL_MARKER = re.compile(r"\AMizan (?:blocked|held) .*\[call (\S+)\]\Z", re.DOTALL)
_AMBIGUOUS = "?"
_NO_CALLS_YET = "-"


def format_call_marker(call_id: str) -> str:
    """Return the refusal suffix that identifies the run of a conversation with no tool results."""
    return f"[call {call_id}]"


def get_history(request: JsonObject, api_format: ApiFormat) -> list[Any]:
    history = request.get(api_format.history_key)
    return history if isinstance(history, list) else [history or ""]


def _compute_digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()


def _build_claim_update(run_id: str) -> Callable[[str | None], str]:
    """Return an update that stores `run_id`, or `_AMBIGUOUS` if the key has another value."""
    return lambda other_run_id: run_id if other_run_id in (None, run_id) else _AMBIGUOUS


class RunTracker:
    """Tracks the run of one exchange.

    `is_untracked` means that the conversation may have had earlier calls whose run is unknown.
    """

    def __init__(
        self,
        state: ClientState,
        api_format: ApiFormat,
        request: JsonObject,
        history: list[Any],
        raw: bytes,
    ) -> None:
        self._state, self._guard, self._api_format = state, state.guard, api_format
        self._request, self._history, self._raw = request, history, raw
        self._thread_id = api_format.get_thread_id(request)
        self._digests: dict[int, str] = {}
        self.user_ids: tuple[str | None, ...] = ()
        self.has_explicit_run_id = False
        self.run_id: str | None = None
        self.is_untracked = False
        self.refused_call_ids: list[str] = []
        """The calls that the provider has stored and the application never received."""
        self.tools_digest: str | None = None
        """The digest in the key of the tool definitions that the provider stores for the thread."""

    def find_run(self, latest_positions: list[tuple[int, str]]) -> None:
        """Set `run_id` and `is_untracked` from the request.

        `latest_positions` has the history index and the call id of each result of the last turn.
        """
        if self._thread_id and (thread_json := self._state.get_value(("thread", self._thread_id))):
            fields = json.loads(thread_json)
            self.run_id, self.refused_call_ids, self.tools_digest, self.is_untracked = fields
            return
        has_earlier_turns = bool(latest_positions or self._thread_id)
        if latest_positions:
            self.run_id = self._find_run_by_results(latest_positions[0][0], *latest_positions[-1])
        elif b"[call " in self._raw and (refusal := self._find_last_refusal()):
            self.run_id = self._find_run_by_call_id(refusal[0]) or self._get_run_id(
                self._build_history_key(*refusal)
            )
            has_earlier_turns = True
        elif not self.has_explicit_run_id and (answer := self._find_last_answer()):
            self.run_id, has_had_calls = self._find_run_by_text(*answer)
            has_earlier_turns |= has_had_calls
        if self.run_id is None and (
            summary := self._api_format.get_compaction_summary(self._history)
        ):
            stored_run_id = self._state.get_value(("summary", _compute_digest(summary)))
            self.run_id = None if stored_run_id == _AMBIGUOUS else stored_run_id
            has_earlier_turns |= stored_run_id is not None
        if self.run_id is None and "conversation" in self._request:
            self.run_id = self._thread_id
        if self.run_id is None:
            self.is_untracked = has_earlier_turns
        elif self._guard.rules.reads_facts:
            self.is_untracked = self._state.get_value(("lost", self.run_id)) is not None

    def save_run_keys(
        self, run_id: str | None, response: JsonObject, calls: list[RequestedCall]
    ) -> None:
        """Save the run id under each key that the next request may look up."""
        state, run_id = self._state, run_id or self.run_id
        thread_id = self._api_format.get_next_thread_id(self._request, response)
        if thread_id and (run_id or self.tools_digest or self._guard.rules.reads_facts):
            refused_call_ids = [
                call.call_id
                for call in calls
                if call.refusal and self._api_format.can_supply_result(call)
            ]
            state.put_value(
                ("thread", thread_id),
                json.dumps([run_id, refused_call_ids, self.tools_digest, self.is_untracked]),
            )
        if (
            self.is_untracked
            and not self.has_explicit_run_id
            and self._guard.rules.reads_facts
            and run_id != self.run_id
        ):
            # The new run tracks later calls, but stays marked because it lacks the earlier facts.
            state.put_value(("lost", run_id), "yes", ttl_seconds=None)
        for call in calls:
            call.run_key = self._save_call_key(call.call_id, str(run_id))
        if calls or self.run_id:
            stored_run_id = str(run_id)
        else:
            stored_run_id = _AMBIGUOUS if self.is_untracked else _NO_CALLS_YET
        if not self.has_explicit_run_id and (text := self._api_format.get_answer_text(response)):
            self._save_text_keys(text, stored_run_id)
        if stored_run_id != _NO_CALLS_YET and (
            summary := self._api_format.get_compaction_summary(response.get("output"))
        ):
            state.put_value(("summary", _compute_digest(summary)), stored_run_id)

    def _save_text_keys(self, answer: str, run_id: str) -> None:
        has_had_calls, reads_facts = run_id != _NO_CALLS_YET, self._guard.rules.reads_facts
        if not (has_had_calls or reads_facts):
            return
        history_key, last_exchange_key = self._build_text_keys(answer, len(self._history))
        self._state.update_value(history_key, _build_claim_update(run_id))
        if has_had_calls and reads_facts:
            self._state.put_value(last_exchange_key, _AMBIGUOUS)

    def _find_run_by_text(self, answer: str, index: int) -> tuple[str | None, bool]:
        """Return the run id, and whether the history may have had calls, as unknown text may."""
        history_key, last_exchange_key = self._build_text_keys(answer, index)
        stored_run_id = self._state.get_value(history_key) or self._state.get_value(
            last_exchange_key
        )
        if stored_run_id is None:
            return None, self._guard.rules.reads_facts
        # Anyone can reproduce a text history, so it gets a run's facts only if a user is set.
        may_continue_run = any(self.user_ids) or not self._guard.rules.reads_facts
        is_run_id = stored_run_id not in (_NO_CALLS_YET, _AMBIGUOUS)
        return (
            stored_run_id if is_run_id and may_continue_run else None,
            stored_run_id != _NO_CALLS_YET,
        )

    def _save_call_key(self, call_id: str, run_id: str) -> StoreKey:
        # An id can look random without being unique, such as one that is the tool's name.
        call_id_key = "call", call_id
        if (
            _RANDOM_ID.search(call_id)
            and self._state.update_value(call_id_key, _build_claim_update(run_id)) == run_id
        ):
            return call_id_key
        run_key = self._build_history_key(call_id, len(self._history))
        self._state.put_value(
            run_key, _AMBIGUOUS if self._is_open_in_other_run(run_key, call_id, run_id) else run_id
        )
        return run_key

    def _find_run_by_results(self, first_index: int, last_index: int, call_id: str) -> str | None:
        if run_id := self._find_run_by_call_id(call_id):
            return run_id
        answered_key = self._build_history_key(call_id, last_index + 1, "answered")
        if run_id := self._get_run_id(answered_key):
            return run_id
        if run_id := self._get_run_id(self._build_history_key(call_id, first_index)):
            self._state.put_value(answered_key, run_id)
        return run_id

    def _find_run_by_call_id(self, call_id: str) -> str | None:
        return self._get_run_id(("call", call_id)) if _RANDOM_ID.search(call_id) else None

    def _get_run_id(self, run_key: StoreKey) -> str | None:
        stored_run_id = self._state.get_value(run_key)
        return None if stored_run_id == _AMBIGUOUS else stored_run_id

    def _is_open_in_other_run(self, run_key: StoreKey, call_id: str, run_id: str) -> bool:
        """Return whether another run with the same `run_key` has an open call with `call_id`."""
        if (other_run_id := self._state.get_value(run_key)) in (None, run_id):
            return False
        with suppress(MizanError, OSError):
            return bool(self._guard.pipeline.leases.list_open_ids(str(other_run_id), call_id))
        return True

    def _build_history_key(self, call_id: str, end: int, stage: str = "asked") -> StoreKey:
        """Build the key for a call whose id is not unique.

        Some servers number calls from 0 in every conversation, and `function_call` has no id.
        """
        if end not in self._digests:
            earlier_messages = self._original_history[:end]
            results = [
                result.value
                for message in iter_dicts(earlier_messages)
                for result in self._api_format.iter_results(message)
            ]
            self._digests[end] = _compute_digest(
                self.user_ids, get_user_texts(earlier_messages), results
            )
        return "call", call_id, stage, self._digests[end]

    def _build_text_keys(self, answer: str, end: int) -> tuple[StoreKey, StoreKey]:
        """Build two keys for a text-only history: for all of it, and for its last exchange."""
        user_messages = (message for message in self._history[:end] if _get_role(message) == "user")
        contents = (
            message if isinstance(message, str) else message.get("content")
            for message in user_messages
        )
        # Applications strip text and join an answer's parts differently, so whitespace is removed.
        texts = (
            content if isinstance(content, str) else "".join(extract_content_texts(content))
            for content in contents
        )
        normalized_texts = [*filter(None, map(str.strip, texts)), "".join(answer.split())]
        text_digest = sha256("\0".join(normalized_texts).encode(errors="surrogatepass")).digest()
        history_key = "said", _compute_digest(self.user_ids, text_digest)
        last_exchange_key = "said last", _compute_digest(self.user_ids, normalized_texts[-2:])
        return history_key, last_exchange_key

    @cached_property
    def _original_history(self) -> list[Any]:
        """The history as the application sent it, before withheld results were replaced."""
        return get_history(loads(self._raw), self._api_format)

    def _find_last_refusal(self) -> tuple[str, int] | None:
        for index, message in reversed(list(enumerate(self._history))):
            if _get_role(message) == "assistant":
                for text in extract_content_texts(message.get("content")):
                    if match := _CALL_MARKER.match(text.rpartition("\n\n")[2]):
                        return match[1], index
        return None

    def _find_last_answer(self) -> tuple[str, int] | None:
        """Return the text and index of the last answer that is between two user messages.

        This excludes a greeting and a prefill.
        """
        answer, has_later_user_message = None, False
        for index in reversed(range(len(self._history))):
            if (role := _get_role(message := self._history[index])) == "user":
                if answer is not None:
                    return answer
                has_later_user_message = True
            elif has_later_user_message and answer is None and role == "assistant":
                answer = "".join(extract_content_texts(message.get("content"))), index
        return None


def _get_role(message: object) -> object:
    return message.get("role") if isinstance(message, dict) else isinstance(message, str) and "user"
