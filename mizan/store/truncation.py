"""Detects that receipts were removed from the end of the log.

The evidence is the last head that this process saw, a head that another process recorded as lost,
and the length of the index. Writers test it in statements that they send anyway.
"""

from typing import Any, NamedTuple

from mizan.chain.links import GENESIS
from mizan.core.errors import LogTruncated
from mizan.store.schema import INDEXED_SIZE


class Head(NamedTuple):
    size: int
    digest: str
    """Empty if only the size is known."""


EMPTY_HEAD = Head(0, GENESIS)

HAS_HEAD = f"""coalesce((SELECT digest FROM receipts WHERE seq = CAST(? AS BIGINT) - 1),
    '{GENESIS}') = ?"""

# The value is the size in 19 digits, then the digest. It has no effect once the log is restored.
_LOST_SIZE = """SELECT CAST(substr(value, 1, 19) AS BIGINT) FROM meta WHERE name = 'lost_head'
    AND NOT EXISTS (SELECT 1 FROM receipts WHERE seq = CAST(substr(value, 1, 19) AS BIGINT) - 1
        AND digest LIKE substr(value, 20) || '%')"""
_SIZE = "SELECT coalesce(max(seq) + 1, 0) FROM receipts"

IS_INTACT = f"{HAS_HEAD} AND NOT EXISTS ({_LOST_SIZE}) AND ({INDEXED_SIZE}) <= ({_SIZE})"
EVIDENCE = f"SELECT {HAS_HEAD}, ({_LOST_SIZE}), ({INDEXED_SIZE}), ({_SIZE})"
SAVE_LOST_HEAD = """INSERT INTO meta VALUES ('lost_head', ?) ON CONFLICT (name)
    DO UPDATE SET value = excluded.value WHERE meta.value < excluded.value"""
DELETE_LOST_HEAD = "DELETE FROM meta WHERE name = 'lost_head'"


def encode_head(head: Head) -> str:
    return f"{head.size:019}{head.digest}"


def describe_truncation(head: Head, evidence: Any) -> str | None:
    """Return None if the log is intact. `evidence` is the row of EVIDENCE for `head`."""
    has_head, lost_size, indexed_size, size = evidence
    if expected_size := (lost_size if has_head else head.size):
        return (
            f"receipt {expected_size - 1} was recorded, and is now missing or differs: it was cut"
        )
    if indexed_size > size:
        return f"it once had at least {indexed_size:,} receipts, so it was cut"
    return None


def build_truncation_error(store_name: str, cause: str) -> LogTruncated:
    return LogTruncated(
        f"{store_name}: {cause}. Restore the store from a backup, or accept the loss with "
        "`mizan store reindex --accept-truncation` and restart the guards"
    )
