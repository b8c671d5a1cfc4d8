"""Exports a log as CSV, escaped so that a spreadsheet reads every string as text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from mizan.core.terminal import escape_controls
from mizan.receipt.document import Document

COLUMNS = (
    *("seq", "created_at", "receipt_id", "kind", "run_id", "user", "agent", "model", "tool"),
    *("decision", "rule", "reason", "outcome", "duration_us", "verification", "approval", "key_id"),
)
# Without the byte order mark, Excel decodes Arabic text as Latin letters.
HEADER = ("\ufeff" + ",".join(COLUMNS) + "\r\n").encode()

# Where the list separator is a semicolon, Excel starts a new cell after one, even inside quotes.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NUMBER_OR_DATE = re.compile(
    rf"(?i)(?:{_MONTH})?[\s$(.,/-]*\d(?:[\d\s.,:/%)e+-]|{_MONTH}|[ap]m)*+|true|false|['#].*"
)


@lru_cache(4096)
def _escape_cell(value: str) -> str:
    text = escape_controls(value)
    escaped = _FORMULA.sub(r"\1'", text)
    return (
        f"'{escaped}" if _NUMBER_OR_DATE.fullmatch(text) and not _FORMULA.match(text) else escaped
    )


def _build_row(seq: int, receipt: Document) -> list[Any]:
    subject, decision = receipt["subject"], receipt["decision"]
    values = (
        seq,
        *(receipt.get(name) for name in ("created_at", "receipt_id", "kind")),
        subject["run_id"],
        receipt.get("user"),
        *(subject[name] for name in ("agent_id", "model", "tool")),
        decision["action"],
        receipt.get("policy", {}).get("rule_id"),
        decision["reason"],
        (receipt["execution"] or {}).get("observed_status"),
        receipt.get("duration_us"),
        receipt["verification"],
        receipt.get("approval", {}).get("id"),
        receipt["signature"]["key_id"],
    )
    return [
        value if value is None or isinstance(value, int) else _escape_cell(str(value))
        for value in values
    ]


def encode_csv(receipts: Iterable[tuple[int, Document]]) -> Iterator[bytes]:
    yield HEADER
    rows = (_build_row(*entry) for entry in receipts)
    while batch := list(islice(rows, 1000)):
        csv.writer(buffer := io.StringIO()).writerows(batch)
        yield buffer.getvalue().encode()
