"""Queries for approvals, and for the batched calls that can pause for one."""

from typing import NamedTuple

from mizan.store.database import Connection

ToolAtTime = tuple[str | None, int]
"""A call's tool name, and the current time in microseconds."""

NO_OPEN_APPROVAL = """
    NOT EXISTS (SELECT 1 FROM approvals WHERE tool = ? AND expires_us > ? AND receipt_id IS NULL)
"""
"""True if the tool has no open approval at that time, so a stateless decision is valid."""


# Queries with this use `id || ''`, which stops the planner from scanning all rows in id order.
_PENDING = "status = 'pending' AND expires_us > ? AND receipt_id IS NULL"


class ApprovalRow(NamedTuple):
    id: str
    key: bytes
    tool: str
    run_id: str
    user_id: str | None
    status: str
    expires_us: int
    receipt_id: str | None
    """The receipt of the call that used the approval, or that ran without it."""
    sealed: bytes


def _select_approvals(db: Connection, where: str, *values: object) -> list[ApprovalRow]:
    rows = db.execute(f"SELECT * FROM approvals WHERE {where}", values)
    return sorted(map(ApprovalRow._make, rows))


def find_approval_row(db: Connection, approval_id: str) -> ApprovalRow | None:
    return next(iter(_select_approvals(db, "id = ?", approval_id)), None)


def list_open_approvals(db: Connection, key: bytes, now_us: int) -> list[ApprovalRow]:
    return _select_approvals(db, "key = ? AND expires_us > ? AND receipt_id IS NULL", key, now_us)


def list_pending_rows(db: Connection, now_us: int) -> list[ApprovalRow]:
    return _select_approvals(db, _PENDING, now_us)


def list_latest_approvals(db: Connection, count: int) -> list[ApprovalRow]:
    return _select_approvals(db, "TRUE ORDER BY id DESC LIMIT ?", count)


def list_approval_page(
    db: Connection, now_us: int | None, after: str | None, count: int
) -> list[ApprovalRow]:
    """Return approvals pending at `now_us`, oldest first, or all, newest first, if it is None."""
    if now_us is None:
        return _select_approvals(db, "id < ? ORDER BY id DESC LIMIT ?", after or "~", count)[::-1]
    page_ids = (
        f"SELECT id FROM approvals WHERE {_PENDING} AND id || '' > ? ORDER BY id || '' LIMIT ?"
    )
    return _select_approvals(db, f"id IN ({page_ids})", now_us, after or "", count)


def summarize_pending_approvals(db: Connection, now_us: int) -> tuple[int, str]:
    """Return the pending count, and a version string that changes with approvals and votes."""
    sql = f"""SELECT count(*), max(id || ''), CAST(sum(length(sealed)) AS BIGINT)
        FROM approvals WHERE {_PENDING}"""
    count, *columns = db.execute(sql, (now_us,)).fetchone()
    return count, str(columns)


def get_approval_state(db: Connection, approval_id: str) -> tuple[str, int, str | None] | None:
    sql = "SELECT status, expires_us, receipt_id FROM approvals WHERE id = ?"
    return db.execute(sql, (approval_id,)).fetchone()  # type: ignore[no-any-return]


def list_tools_with_decided_approvals(db: Connection, now_us: int) -> set[str]:
    sql = """SELECT DISTINCT tool FROM approvals
        WHERE status IN ('approved', 'rejected') AND expires_us > ? AND receipt_id IS NULL"""
    return {tool for (tool,) in db.execute(sql, (now_us,))}


def save_approval(db: Connection, row: ApprovalRow) -> None:
    db.execute(
        """INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, expires_us = excluded.expires_us, sealed = excluded.sealed""",
        row,
    )


def expire_approval(db: Connection, approval_id: str, now_us: int) -> None:
    db.execute("UPDATE approvals SET expires_us = ? WHERE id = ?", (now_us, approval_id))


def set_approval_receipt(db: Connection, approval_id: str, receipt_id: str | None) -> None:
    """Mark the approval as used by `receipt_id`, or as unused if that is None."""
    db.execute("UPDATE approvals SET receipt_id = ? WHERE id = ?", (receipt_id, approval_id))


class SlotRow(NamedTuple):
    approval_id: str | None = None
    receipt_id: str | None = None
    outcome: str | None = None


def get_batch_slots(db: Connection, batch: str) -> dict[bytes, SlotRow]:
    sql = "SELECT key, approval_id, receipt_id, outcome FROM slots WHERE batch = ?"
    return {key: SlotRow(*columns) for key, *columns in db.execute(sql, (batch,))}


def save_slot(db: Connection, batch: str, key: bytes, row: SlotRow) -> None:
    db.execute(
        """INSERT INTO slots VALUES (?, ?, ?, ?, ?) ON CONFLICT (batch, key) DO UPDATE
        SET approval_id = coalesce(excluded.approval_id, slots.approval_id),
            receipt_id = excluded.receipt_id, outcome = excluded.outcome""",
        (batch, key, *row),
    )
