"""`ReceiptDraft`: an unsigned receipt and its payload."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import orjson

from mizan.core import limits
from mizan.receipt.document import Document, Outcome, compute_salted_hash
from mizan.receipt.payload import Payload, summarize_payload
from mizan.store.database import Connection

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

_INTENT_LABEL_PREFIX = "intent of "


class ReceiptDraft:
    __slots__ = (
        "context",
        "input",
        "is_in_doubt",
        "is_mirrored",
        "lease",
        "on_commit",
        "output",
        "receipt",
        "receipt_lists",
        "salt",
        "unsigned",
    )

    def __init__(
        self, unsigned: Document, salt: bytes, encoded_input: bytes, *, is_mirrored: bool = False
    ) -> None:
        self.is_mirrored = is_mirrored
        self.is_in_doubt = False
        """Whether the commit of its intent failed with an unknown result."""
        self.unsigned = unsigned
        self.lease: float | None = None
        self.salt = salt
        self.input = _drop_if_oversized(encoded_input)
        self.output = self.context = b""
        self.on_commit: Callable[[Connection], None] | None = None
        """Updates the state of stateful rules, in the same transaction as the receipt."""
        self.receipt: Document | None = None
        self.receipt_lists: Sequence[list[Document]] = ()
        """Lists in run state that get the receipt once it is recorded."""

    @classmethod
    def start(cls, unsigned: Document, salt: bytes, encoded_input: bytes, redact: bool) -> Self:
        unsigned["input"] = {
            "hash": compute_salted_hash(salt, b"input", encoded_input),
            "summary": None if redact else summarize_payload(encoded_input),
        }
        return cls(unsigned, salt, encoded_input)

    def end(self, encoded: bytes, outcome: Outcome | None, duration_us: int | None = None) -> None:
        """`outcome` is None if the tool did not run."""
        unsigned = self.unsigned
        digest = compute_salted_hash(self.salt, b"output", encoded)
        redact = unsigned["input"]["summary"] is None
        unsigned["output"] = {
            "hash": digest,
            "summary": None if redact else summarize_payload(encoded),
        }
        unsigned["duration_us"] = duration_us
        if outcome is not None:
            unsigned["execution"] = {
                "tool": unsigned["subject"]["tool"],
                "args_hash": unsigned["input"]["hash"],
                "result_hash": digest if outcome == "ok" else None,
                "observed_status": outcome,
            }
        self.output = _drop_if_oversized(encoded)

    def build_payload(self) -> Payload:
        return Payload(self.salt, self.input, self.output, self.context)

    def encrypt(self, key: "DataKey") -> bytes:
        """Return the encrypted intent, from which another process can write the receipt."""
        intent = Payload(self.salt, self.input, orjson.dumps(self.unsigned), self.context)
        return key.encrypt(intent.pack(), _INTENT_LABEL_PREFIX + self.unsigned["receipt_id"])

    @classmethod
    def decrypt(cls, key: "DataKey", receipt_id: str, ciphertext: bytes) -> Self:
        """Restore a draft from its intent. Decryption authenticates it, so none can be forged."""
        intent = key.decrypt(ciphertext, _INTENT_LABEL_PREFIX + receipt_id)
        salt, encoded_input, unsigned, context = Payload.unpack(intent)
        draft = cls(orjson.loads(unsigned), salt, encoded_input)
        draft.context = context
        return draft


def _drop_if_oversized(encoded: bytes) -> bytes:
    return encoded if len(encoded) <= limits.PAYLOAD_BYTES else b""
