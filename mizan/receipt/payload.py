"""The data that a receipt's hashes commit to: the salt, and the exact bytes that were hashed."""

import struct
from typing import TYPE_CHECKING, NamedTuple, Self

from mizan.core import limits
from mizan.core.errors import StoreError
from mizan.receipt.document import SALT_BYTES, Document, compute_salted_hash

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

_HEADER = struct.Struct(f">{SALT_BYTES}sII")


class Payload(NamedTuple):
    """`input` or `output` is empty if it exceeded the size limit. Valid JSON is never empty."""

    salt: bytes
    input: bytes
    output: bytes
    context: bytes = b""
    """JSON of the decision's other inputs, such as the user id, for replay."""

    def pack(self) -> bytes:
        header = _HEADER.pack(self.salt, len(self.input), len(self.output))
        return b"".join((header, self.input, self.output, self.context))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        salt, input_size, output_size = _HEADER.unpack_from(packed)
        input_end = _HEADER.size + input_size
        output_end = input_end + output_size
        return cls(
            salt,
            packed[_HEADER.size : input_end],
            packed[input_end:output_end],
            packed[output_end:],
        )

    def encrypt(self, key: "DataKey", receipt_id: str) -> bytes:
        return key.encrypt(self.pack(), f"payload of {receipt_id}")

    @classmethod
    def decrypt(cls, encrypted: bytes, key: "DataKey", receipt: Document) -> Self:
        label = f"payload of {receipt['receipt_id']}"
        salt, input_bytes, output_bytes, _ = payload = cls.unpack(key.decrypt(encrypted, label))
        if (
            input_bytes
            and compute_salted_hash(salt, b"input", input_bytes) != receipt["input"]["hash"]
        ) or (
            output_bytes
            and compute_salted_hash(salt, b"output", output_bytes) != receipt["output"]["hash"]
        ):
            raise StoreError(f"the {label} does not match the receipt's hashes")
        return payload


def summarize_payload(encoded: bytes) -> str:
    text = encoded[: 4 * limits.SUMMARY_CHARS + 4].decode(errors="ignore")
    return text if len(text) <= limits.SUMMARY_CHARS else f"{text[: limits.SUMMARY_CHARS - 1]}…"
