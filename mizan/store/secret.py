"""Records which HMAC secret a store's log uses, before the first call that it will sign."""

from collections.abc import Iterator

from mizan.chain.secret import (
    HMAC_MARKER,
    SignedMessage,
    check_secret,
    find_signed_message,
    parse_object,
)
from mizan.receipt.document import Document
from mizan.signing import Signer
from mizan.store.database import Connection
from mizan.store.receipts import Store

# It is neither a receipt nor a checkpoint, so its signature cannot be reused as either.
_MESSAGE = b"mizan secret fingerprint"
_NAME = "hmac_secret"
_PAGE_SIZE = 20_000
_HMAC_RECEIPTS = """SELECT CAST(document AS BLOB) FROM receipts
    WHERE seq >= ? AND seq < ? AND document LIKE ? ORDER BY seq DESC LIMIT 8"""


def check_store_secret(store: Store, signer: Signer) -> bool:
    """Raise BadKey if the log has another secret. Return whether this one is registered."""
    if (fingerprint := store.read_meta().get(_NAME)) is not None:
        check_secret(signer, SignedMessage(_MESSAGE, fingerprint), store.name)
    else:
        check_secret(signer, find_signed_message(_read_hmac_receipts(store)), store.name)
    return fingerprint is not None


def register_secret(store: Store, signer: Signer, db: Connection) -> None:
    """Register the secret of `signer`. Raise BadKey if a concurrent writer registered another."""
    insert = "INSERT INTO meta VALUES (?, ?) ON CONFLICT DO NOTHING"
    db.execute(insert, (_NAME, signer.sign(_MESSAGE)))
    ((fingerprint,),) = db.execute("SELECT value FROM meta WHERE name = ?", (_NAME,)).fetchall()
    check_secret(signer, SignedMessage(_MESSAGE, fingerprint), store.name)


def _read_hmac_receipts(store: Store) -> Iterator[Document]:
    """Yield the newest first. Any number of Ed25519 receipts may follow the last one."""
    for end in range(store.count_receipts(), 0, -_PAGE_SIZE):
        rows = store.database.query(_HMAC_RECEIPTS, (end - _PAGE_SIZE, end, f"%{HMAC_MARKER}%"))
        yield from (parse_object(document) for (document,) in rows)
