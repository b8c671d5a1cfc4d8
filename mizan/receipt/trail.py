"""An unsigned sequence of stages that the application builds and then signs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from mizan.receipt import document
from mizan.receipt.document import Document, Kind
from mizan.receipt.encoding import encode
from mizan.receipt.payload import summarize_payload
from mizan.receipt.reading import copy_and_validate
from mizan.signing import HMAC, Ed25519Signer, HmacSigner, Mac, Signer, choose_signer


@dataclass(frozen=True)
class StageRecord:
    """The result of one processing stage.

    Args:
        stage: The kind of stage, one of those that the receipt schema lists.
        tool: The name of the component that ran it.
        ok: False if the stage refused the input.
        changes: The number of changes that it made.
        detail: Additional JSON data, without floats.
    """

    stage: str
    tool: str
    ok: bool = True
    changes: int = 0
    detail: Mapping[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict."""
        return asdict(replace(self, detail=dict(self.detail)))


@dataclass(frozen=True)
class Receipt:
    """An immutable, unsigned record of the stages that a value passed through.

    Args:
        input: The value before the first stage.
        output: The value after the last stage.
        stages: The stages, in order.
    """

    input: Any
    output: Any
    stages: Sequence[StageRecord] = ()

    @property
    def ok(self) -> bool:
        """Whether every stage passed."""
        return not self.blocked_by

    @property
    def blocked_by(self) -> tuple[str, ...]:
        """The `tool` of each stage that refused."""
        return tuple(record.tool for record in self.stages if not record.ok)

    def with_stage(self, record: StageRecord, output: Any = None) -> Self:
        """Return a copy with one more stage.

        Args:
            record: The stage to append.
            output: The new output. None keeps the current one.
        """
        new_output = self.output if output is None else output
        return replace(self, output=new_output, stages=(*self.stages, record))

    def to_dict(self) -> dict[str, Any]:
        """Return `input`, `output`, `ok`, `blocked_by` and `stages` as a dict."""
        return {
            "input": self.input,
            "output": self.output,
            "ok": self.ok,
            "blocked_by": list(self.blocked_by),
            "stages": [record.to_dict() for record in self.stages],
        }

    def to_v0(
        self,
        *,
        secret: str | None = None,
        key_id: str | None = None,
        signer: Signer | None = None,
        redact: bool = True,
        agent_id: str | None = None,
        model: str | None = None,
        run_id: str | None = None,
        tool: str | None = None,
        kind: Kind = "call",
        execution: Mapping[str, Any] | None = None,
        claim: Mapping[str, Any] | None = None,
        verification: str = "not_applicable",
    ) -> Document:
        """Build a `mizan.receipt/0` document.

        Args:
            secret: An HMAC secret to sign with.
            key_id: The key id to record with `secret`.
            signer: A signer to use instead of `secret`.
            redact: Whether to omit the plaintext summaries of the input and output.
            agent_id: The value of `subject.agent_id`.
            model: The value of `subject.model`.
            run_id: The value of `subject.run_id`.
            tool: The value of `subject.tool`.
            kind: The value of `kind`.
            execution: The value of `execution`.
            claim: The value of `claim`.
            verification: The value of `verification`.

        Returns:
            The document. It is unsigned if `secret` and `signer` are both None.

        Raises:
            TypeError: Both `secret` and `signer` were passed.
            BadKey: `secret` is empty.
            Malformed: A stage or an argument does not match the receipt schema.
        """
        signer = choose_signer(signer, secret, key_id)
        failed_stages = [f"{record.stage}:{record.tool}" for record in self.stages if not record.ok]
        receipt = document.build_unsigned_receipt(
            kind,
            "reported",
            {"agent_id": agent_id, "model": model, "run_id": run_id, "tool": tool},
            "blocked" if failed_stages else "allowed",
            f"Refused by {', '.join(failed_stages)}." if failed_stages else "No stage refused.",
        )
        receipt["hash_scheme"], salt = _choose_salt(signer, receipt["receipt_id"])

        def describe_side(side: Literal[b"input", b"output"], value: object) -> dict[str, Any]:
            encoded = encode(value)
            digest = document.compute_salted_hash(salt, side, encoded)
            return {"hash": digest, "summary": None if redact else summarize_payload(encoded)}

        receipt = copy_and_validate(
            receipt
            | {
                "input": describe_side(b"input", self.input),
                "output": describe_side(b"output", self.output),
                "user": None,
                "execution": execution,
                "claim": claim,
                "verification": verification,
                "stages": [record.to_dict() for record in self.stages],
                "signature": {"algorithm": HMAC, "key_id": None, "value": None},
            }
        )
        if signer is None:
            return receipt
        del receipt["signature"]
        return document.sign_receipt(receipt, signer)


def get_signer_mac(signer: Signer | None) -> Mac | None:
    """Return a MAC from the key of `signer`, if accessible, to derive salts without a data key."""
    if isinstance(signer, Ed25519Signer):
        return Mac(bytes.fromhex(signer.private_key_hex()))
    return signer.mac if isinstance(signer, HmacSigner) else None


def _choose_salt(signer: Signer | None, receipt_id: str) -> tuple[str, bytes]:
    if (mac := get_signer_mac(signer)) is None:
        return document.RANDOM_SALT, document.generate_salt()
    return document.DERIVED_SALT, document.derive_salt(mac, receipt_id)
