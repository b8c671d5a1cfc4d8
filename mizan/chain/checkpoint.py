"""A checkpoint: a log's name, size and Merkle root, as a signed note.

See c2sp.org/tlog-checkpoint and c2sp.org/signed-note. A consistency proof is written as the request
of c2sp.org/tlog-witness: `old` and the earlier size, the hashes, a blank line and the checkpoint.
"""

import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple, Self

from mizan.chain import merkle
from mizan.core.errors import BadKey, BadSignature, BrokenChain, Malformed, NoKey
from mizan.signing import ED25519, HMAC, Signer, TreeHead, TrustedKeys

PREFIX = "mizan/"

_HASH = r"[A-Za-z0-9+/]{43}="
_NUMBER = r"0|[1-9][0-9]{0,17}"
_NOTE = re.compile(
    rf"({PREFIX}(\S+)\n({_NUMBER})\n({_HASH})\n(?:.+\n)*)\n((?:— \S+ \S+\n){{1,100}})"
)
_PROOF = re.compile(rf"old ({_NUMBER})\n((?:{_HASH}\n){{0,64}})\n(.*)", re.DOTALL)
_HMAC_TYPE = b"\xffmizan-hmac-sha256"


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: object) -> bytes:
    try:
        data = b64decode(text, validate=True)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        data = b""
    if not data or to_base64(data) != text:
        raise Malformed("a hash or signature is not base64, or is empty")
    return data


def _compute_key_hash(name: str, public_key: bytes | None) -> bytes:
    typed_key = _HMAC_TYPE if public_key is None else b"\1" + public_key
    return sha256(f"{name}\n".encode() + typed_key).digest()[:4]


def format_verifier_key(log_id: str, public_key: bytes) -> str:
    """Return `public_key` in the format that witnesses and Go's `note` package accept."""
    name, typed_key = PREFIX + log_id, b"\1" + public_key
    return f"{name}+{_compute_key_hash(name, public_key).hex()}+{to_base64(typed_key)}"


def sign_checkpoint(head: TreeHead, signer: Signer) -> str:
    public_key = None
    if signer.algorithm != HMAC:
        if not hasattr(signer, "public_key_hex"):
            raise BadKey("a signer needs `public_key_hex()` to sign checkpoints")
        public_key = bytes.fromhex(signer.public_key_hex())
    name = PREFIX + head.log_id
    text = f"{name}\n{head.size}\n{to_base64(head.root)}\n"
    signature = _compute_key_hash(name, public_key) + bytes.fromhex(signer.sign(text.encode()))
    return f"{text}\n— {name} {to_base64(signature)}\n"


def is_note(prefix: bytes) -> bool:
    """Return whether `prefix`, a file's first bytes, begins a checkpoint or consistency proof."""
    return prefix.removeprefix(BOM_UTF8).lstrip().startswith((PREFIX.encode(), b"old "))


def _normalize_whitespace(text: str) -> str:
    """Strip the whitespace that editors and mail programs add to line ends."""
    return "".join(f"{line.strip()}\n" for line in text.strip().splitlines())


def _match_note(note: str) -> re.Match[str]:
    if (match := _NOTE.fullmatch(_normalize_whitespace(note))) is None:
        cause = (
            "" if "—" in note else ": its signature line is missing, or it was not saved as UTF-8"
        )
        raise Malformed(f"not a checkpoint, as `mizan checkpoint` writes one{cause}")
    return match


def parse_unverified_head(note: str) -> TreeHead:
    _, log_id, size, root, _ = _match_note(note).groups()
    return TreeHead(log_id, int(size), from_base64(root))


class Anchor(NamedTuple):
    """A signed head that the log must extend.

    It is not trusted if its key is revoked: an attacker may have signed a truncated log.
    """

    head: TreeHead
    is_trusted: bool


def verify_checkpoint_note(note: str, keys: TrustedKeys) -> TreeHead:
    head, is_trusted = verify_anchor(note, keys)
    if not is_trusted:
        raise BadSignature("the checkpoint's key has been revoked; ask for a new checkpoint")
    return head


def verify_anchor(note: str, keys: TrustedKeys) -> Anchor:
    match, head = _match_note(note), parse_unverified_head(note)
    name = PREFIX + head.log_id
    if not keys:
        raise NoKey("no key was given to check the checkpoint with")
    algorithms = {_compute_key_hash(name, key): ED25519 for key in keys.public} | {
        _compute_key_hash(name, None): HMAC
    }
    for line in match[5].splitlines():
        _, key_name, encoded = line.split(" ")
        signature = from_base64(encoded)
        # Other signatures are from witnesses or unknown keys.
        if key_name == name and (algorithm := algorithms.get(signature[:4])):
            revoked = keys.check(algorithm, match[1].encode(), signature[4:].hex())
            return Anchor(head, revoked is None or revoked.trusted_head == head)
    raise BadSignature("none of the given keys signed the checkpoint")


class ConsistencyProof(NamedTuple):
    """A proof that the log at checkpoint `note` extends its first `old_size` receipts."""

    old_size: int
    hashes: Sequence[bytes]
    note: str

    def to_text(self) -> str:
        lines = "".join(f"{to_base64(node)}\n" for node in self.hashes)
        return f"old {self.old_size}\n{lines}\n{self.note}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if (match := _PROOF.fullmatch(_normalize_whitespace(text))) is None:
            raise Malformed("not a consistency proof, as `mizan checkpoint --proof` writes one")
        return cls(int(match[1]), list(map(from_base64, match[2].split())), match[3])

    def check(self, old: TreeHead, keys: TrustedKeys) -> TreeHead:
        new = verify_checkpoint_note(self.note, keys)
        if (old.log_id, old.size) != (new.log_id, self.old_size):
            raise BrokenChain(
                f"the proof does not start from this checkpoint: expected size {old.size:,} of "
                f"{old.log_id}, got size {self.old_size:,} of {new.log_id}"
            )
        if not merkle.is_consistent(old.size, old.root, new.size, new.root, self.hashes):
            raise BrokenChain("the log did not only grow since the checkpoint: it was rewritten")
        return new


def check_extends(earlier: TreeHead, log_id: str | None, size: int, root: bytes | None) -> None:
    """Raise BrokenChain unless `root`, of the first `earlier.size` receipts, is `earlier.root`."""
    if root == earlier.root:
        return
    if log_id not in (None, earlier.log_id):
        raise BrokenChain("the checkpoint is of another log: this one may have been replaced")
    if size < earlier.size:
        raise BrokenChain(
            f"it has {size:,} receipts, and had {earlier.size:,} at the checkpoint: it was cut"
        )
    raise BrokenChain(
        f"its first {earlier.size:,} receipts are not those of the checkpoint: it was forked or "
        "rewritten"
    )
