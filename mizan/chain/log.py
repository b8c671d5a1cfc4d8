"""A chained JSONL log."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mizan.chain import links
from mizan.chain.linefile import LineFile
from mizan.chain.links import GENESIS, Link
from mizan.chain.secret import SignedMessage, check_secret, find_signed_message, parse_object
from mizan.core.errors import BrokenChain, LogTruncated, StoreError, VerificationError
from mizan.core.files import StrPath
from mizan.receipt.document import Document
from mizan.receipt.reading import check_structure, copy_and_validate
from mizan.signing import HMAC, Signer


class _Head(NamedTuple):
    line: bytes
    length: int
    digest: str
    log_id: str
    inode: int = -1
    offset: int = 0


class ReceiptLog:
    """A hash-chained JSONL log of receipts, safe for concurrent threads and processes.

    Args:
        path: The log file. It is created on first use.
        sync: Whether to fsync each append. With False, a power failure can lose receipts.
    """

    def __init__(self, path: StrPath, *, sync: bool = True) -> None:
        self._file = LineFile(path, line_start=links.LINE_START, sync=sync)
        self._cached_head: _Head | None = None
        self._signed_message: SignedMessage | None = None
        self._searched_offset = 0
        """No line before this offset is signed with HMAC, unless `_signed_message` is set."""
        self._checked_signer: Signer | None = None
        self.path = self._file.path

    def append(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """Append a receipt that is already signed.

        Args:
            document: The receipt.

        Returns:
            The new line, with `seq`, `prev`, `digest` and `receipt`.

        Raises:
            Malformed: `document` is not a valid receipt.
            BrokenChain: Its signed position is not the next one in this log.
            StoreError: The file cannot be written, is not a log, or was truncated.
        """
        receipt = copy_and_validate(document)
        with self._file:
            head = self._refresh_head()
            if not links.matches_position(receipt, head.length, head.digest):
                raise BrokenChain(
                    f"{receipt['receipt_id']} is signed for a position in another log, so it "
                    "would not verify here; use `mizan export`, or sign into this log with "
                    "chain_sink"
                )
            log_id = receipt["position"]["log_id"] if "position" in receipt else head.log_id
            link = self._write(head, receipt, log_id)
        return link._asdict() | {"receipt": receipt}

    __call__ = append

    def sign_and_append(self, unsigned: Document, signer: Signer) -> Document:
        """Sign and append a receipt under the file lock, so that its position is signed.

        Args:
            unsigned: The receipt, without `position` or `signature`.
            signer: Signs it.

        Returns:
            The signed receipt.

        Raises:
            BadKey: The log is signed with another HMAC secret than that of `signer`.
            StoreError: The file cannot be written, is not a log, or was truncated.
        """
        with self._file:
            head = self._refresh_head()
            self._check_signer(signer)
            receipt = links.sign_with_position(
                unsigned, signer, head.log_id, head.length, head.digest
            )
            self._write(head, receipt, head.log_id)
        return receipt

    def prepare(self, signer: Signer | None = None) -> None:
        """Check that a receipt can be appended, without appending one.

        Args:
            signer: The signer whose HMAC secret must match the log's, if any.

        Raises:
            BadKey: The log is signed with another HMAC secret than that of `signer`.
            StoreError: The file cannot be opened, is not a log, or was truncated.
        """
        cached, file = self._cached_head, self._file
        is_checked = signer is None or self._is_checked(signer)
        if (
            not is_checked
            or cached is None
            or cached.line is not file.last_line
            or file.has_changed()
        ):
            with file:
                self._refresh_head()
                if signer is not None:
                    self._check_signer(signer)

    def _is_checked(self, signer: Signer) -> bool:
        return signer is self._checked_signer or signer.algorithm != HMAC

    def _check_signer(self, signer: Signer) -> None:
        if self._is_checked(signer):
            return
        if self._signed_message is None:
            lines = self._file.read_lines_backwards(self._searched_offset)
            candidates = (parse_object(line) for line in lines if HMAC.encode() in line)
            self._signed_message = find_signed_message(
                entry.get("receipt", {}) for entry in candidates
            )
            self._searched_offset = self._file.last_offset
        if self._signed_message is not None:
            check_secret(signer, self._signed_message, self.path)
            self._checked_signer = signer

    def head_digest(self) -> str:
        """Return the digest of the last line, or GENESIS if the log is empty.

        Raises:
            StoreError: The file cannot be opened, or its last line is invalid.
        """
        return self._read_head().digest

    def __len__(self) -> int:
        return self._read_head().length

    def __bool__(self) -> bool:
        return True

    def _read_head(self) -> _Head:
        if not self.path.exists():
            return _Head(b"", 0, GENESIS, "")
        with self._file:
            return self._parse_head(self._file.last_line)

    def _refresh_head(self) -> _Head:
        file, cached = self._file, self._cached_head
        if cached is not None and cached.line is file.last_line:
            return cached
        head = self._parse_head(file.last_line)._replace(inode=file.inode, offset=file.last_offset)
        if cached is not None and not (cached.line and file.has_line(cached.offset, cached.line)):
            # A different log id in a different file is a rotation, not a truncation.
            is_same_log = head.inode == cached.inode or head.log_id == cached.log_id
            if cached.line and is_same_log and not self._has_head(cached):
                raise LogTruncated(
                    f"{self.path}: receipt {cached.length - 1} was recorded, and is now missing or "
                    "differs: it was cut. Restore the file, or move it away to start a new log"
                )
            self._signed_message, self._checked_signer, self._searched_offset = None, None, 0
        self._cached_head = head
        return head

    def _has_head(self, head: _Head) -> bool:
        """Search by `seq`, because an editor's line endings change every offset."""
        if self._parse_head(self._file.last_line).length < head.length:
            return False
        links_backwards = map(parse_object, self._file.read_lines_backwards(0))
        link = next((entry for entry in links_backwards if entry.get("seq") == head.length - 1), {})
        return link.get("digest") == head.digest

    def _parse_head(self, line: bytes) -> _Head:
        if not line:
            return _Head(line, 0, GENESIS, links.generate_log_id())
        try:
            link, receipt = links.parse_link(line + b"\n")
            links.check_digest(link)
            check_structure(receipt)
        except VerificationError as error:
            raise StoreError(f"{self.path}: cannot append after its last line: {error}") from None
        log_id = receipt["position"]["log_id"] if "position" in receipt else links.generate_log_id()
        return _Head(line, link.seq + 1, link.digest, log_id)

    def _write(self, head: _Head, receipt: Document, log_id: str) -> Link:
        link = links.make_link(head.length, head.digest, receipt)
        line = link.to_line()
        self._file.write(line)
        self._cached_head = _Head(
            line, head.length + 1, link.digest, log_id, self._file.inode, self._file.last_offset
        )
        return link
