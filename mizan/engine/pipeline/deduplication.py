"""Gives a call one decision when a client or the proxy sees it before an adapter does.

The client admits the call and publishes an offer. The adapter knows more of the call, so it
withdraws that attempt and decides for itself. The proxy runs in another process, and publishes its
offers in the store. A decorator has no call id, so it finds an offer by the call's arguments.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import chain
from weakref import WeakValueDictionary

from mizan.core import limits
from mizan.engine.call import Call, Identity
from mizan.engine.pipeline.attempt import Attempt, find_expected_attempts
from mizan.engine.pipeline.resolver import CallResolver
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.engine.runs import is_generated_run_id
from mizan.engine.state.key_value import KeyValueStore
from mizan.policy.identifiers import encode_exact_form
from mizan.receipt.encoding import encode

type _Key = tuple[str, ...]
type _ResumeLease = Callable[[str], Attempt | None]

_HAS_PROXY_KEY = "has proxy"
_PROXY_POLL_SECONDS = 1.0
_MAX_SIGNATURE_COUNT = 16


@dataclass
class ProvisionalAttempt:
    """A call that a guarded client admitted, and that a framework's adapter may be about to run."""

    rules: RuleSet
    attempt: Attempt
    on_superseded: Callable[[], None]
    successor_run_id: str | None = None
    """The run in which an adapter decided the call again."""


_local_offers: WeakValueDictionary[_Key, ProvisionalAttempt] = WeakValueDictionary()
_local_signatures: dict[_Key, str] = {}
"""For each tool, the sets of argument names in its recent offers, as JSON."""


class Deduplicator:
    """One guard's side of the exchange, as publisher or as successor."""

    def __init__(self, rules: RuleSet, key_values: KeyValueStore, resolver: CallResolver) -> None:
        self._rules, self._key_values, self._resolver = rules, key_values, resolver
        self._digest = str(rules.policy.digest)
        self._proxy_id: str | None = None
        self._has_proxy, self._next_poll = False, 0.0

    def enable_shared_offers(self) -> None:
        """Publish this guard's later offers in the store, where other processes can find them."""
        self._proxy_id = os.urandom(8).hex()
        self._key_values.put(_HAS_PROXY_KEY, "yes")

    def publish(self, offer: ProvisionalAttempt, *, is_id_unique: bool) -> None:
        """Publish `offer`. An in-process offer lasts while the caller holds a reference to it."""
        attempt, call = offer.attempt, offer.attempt.call
        id_key = self._build_id_key(call) if is_id_unique else self._build_full_key(call)
        keys = id_key, self._build_argument_key(call, list(call.args))
        signature_key = self._build_signature_key(call)
        if self._proxy_id is None:
            for key in (*keys, (self._digest, str(attempt.receipt_id))):
                _local_offers[key] = offer
            signatures = _add_signature(call, _local_signatures.get(signature_key))
            _local_signatures[signature_key] = signatures
            return
        serialized_offer = json.dumps([attempt.receipt_id, self._proxy_id])
        for key in keys:
            self._key_values.put(("offer", key), serialized_offer, limits.CALL_LEASE_SECONDS)
        stored_signatures = self._key_values.get(signature_key)
        if _add_signature(call, stored_signatures) != stored_signatures:
            self._key_values.update(signature_key, partial(_add_signature, call), None)

    def get_successor_run_id(self, offer: ProvisionalAttempt) -> str | None:
        """Return the run id of the attempt that superseded `offer`, if one did."""
        if self._proxy_id is None:
            return offer.successor_run_id
        return self._key_values.get(("superseded", offer.attempt.receipt_id))

    def supersede_attempt(self, call: Call, resume: _ResumeLease | None) -> None:
        """Withdraw the attempt that a client or the proxy began for `call`, if there is one."""
        if not (call.is_decorated or call.call_id or call.function) and call.receipts is None:
            return  # a dry run, which is not about to execute anything
        if _local_offers and call.lease is None and (offer := self._find_local(call)):
            offer.successor_run_id = _supersede(offer.attempt, self._resolver.resolve_caller(call))
            offer.on_superseded()
        elif resume and (attempt := self._find_shared(call, resume)):
            run_id = _supersede(attempt, self._resolver.resolve_caller(call))
            self._key_values.put(
                ("superseded", attempt.receipt_id), run_id, limits.CALL_LEASE_SECONDS
            )

    def _find_local(self, call: Call) -> ProvisionalAttempt | None:
        expected_keys = (
            (self._digest, str(attempt.receipt_id))
            for attempt in find_expected_attempts(self._rules, call)
        )
        keys = chain(
            self._build_id_keys(call),
            expected_keys,
            self._build_argument_keys(call, _local_signatures.get),
        )
        for key in keys:
            offer = _local_offers.get(key)
            if offer and offer.rules == self._rules and self._matches(offer.attempt, call, key):
                return offer
        return None

    def _find_shared(self, call: Call, resume: _ResumeLease) -> Attempt | None:
        # A store that no proxy uses is read once a second, and not for each call.
        if not self._has_proxy and time.monotonic() >= self._next_poll:
            self._has_proxy = self._key_values.get(_HAS_PROXY_KEY) is not None
            self._next_poll = time.monotonic() + _PROXY_POLL_SECONDS
        if not self._has_proxy:
            return None
        keys = chain(
            self._build_id_keys(call), self._build_argument_keys(call, self._key_values.get)
        )
        for key in keys:
            if serialized_offer := self._key_values.get(("offer", key)):
                receipt_id, proxy_id = json.loads(serialized_offer)
                attempt = None if proxy_id == self._proxy_id else resume(receipt_id)
                if attempt is not None and self._matches(attempt, call, key):
                    return attempt
        return None

    def _matches(self, attempt: Attempt, call: Call, key: _Key) -> bool:
        if attempt.finished or attempt.call.tool not in (call.tool, *call.aliases):
            return False
        if key[1] != "arguments":
            return True
        # Equal arguments do not make the calls of two users, or of two named runs, the same call.
        offered, caller = attempt.identity, self._resolver.resolve_caller(call)
        is_named = caller.has_run and not is_generated_run_id(offered.run_id)
        is_other_run = is_named and caller.run_id != offered.run_id
        return not is_other_run and len({offered.user, caller.user} - {None}) < 2

    def _build_id_keys(self, call: Call) -> Iterator[_Key]:
        if call.call_id is not None:
            yield self._build_id_key(call)
            yield self._build_full_key(call)

    def _build_argument_keys(
        self, call: Call, get_signatures: Callable[[_Key], str | None]
    ) -> Iterator[_Key]:
        """The function can have more arguments than the model gave, such as defaults."""
        if call.is_decorated:
            for names in json.loads(get_signatures(self._build_signature_key(call)) or "[]"):
                if call.args.keys() >= set(names):
                    yield self._build_argument_key(call, names)

    def _build_signature_key(self, call: Call) -> _Key:
        return self._digest, "signatures", call.tool

    def _build_argument_key(self, call: Call, names: list[str]) -> _Key:
        values = json.loads(encode({name: call.args[name] for name in names}))
        return self._digest, "arguments", call.tool, sha256(encode_exact_form(values)).hexdigest()

    def _build_id_key(self, call: Call) -> _Key:
        return self._digest, "id", str(call.call_id)

    def _build_full_key(self, call: Call) -> _Key:
        """Some servers number calls from 0 in every conversation."""
        user_messages = call.conversation().user_messages if call.conversation else ()
        content = encode([call.args, list(dict.fromkeys(user_messages))])
        return self._digest, "content", str(call.call_id), sha256(content).hexdigest()


def _add_signature(call: Call, signatures: str | None) -> str:
    """Add the argument names of `call` to the JSON list `signatures`, longest first."""
    name_lists, names = json.loads(signatures or "[]"), sorted(call.args)
    if names not in name_lists:
        name_lists = sorted([names, *name_lists[: _MAX_SIGNATURE_COUNT - 1]], key=len, reverse=True)
    return json.dumps(name_lists)


def _supersede(attempt: Attempt, successor: Identity) -> str:
    """The successor cannot charge another run or user, so those keep what `attempt` charged."""
    identity = attempt.identity
    differs = {"run": identity.run_id != successor.run_id, "user": identity.user != successor.user}
    attempt.withdraw([scope for scope in differs if differs[scope]])
    return successor.run_id
