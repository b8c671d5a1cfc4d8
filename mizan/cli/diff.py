"""`mizan diff`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from mizan.cli.evidence import Archive, home_option, is_stored_receipt_reference
from mizan.cli.receipt_files import read_receipts
from mizan.core.errors import Malformed, MizanError
from mizan.core.terminal import escape_controls
from mizan.receipt.document import Document

_UNREADABLE_STATUS = 2
_VOLATILE_FIELDS = (
    "receipt_id",
    "created_at",
    "duration_us",
    "position",
    "signature",
    "key_id",
    "call_id",
)
_SALTED_FIELDS = ("input.hash", "output.hash", "execution.args_hash", "execution.result_hash")
_ABSENT = object()


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--include-volatile",
    is_flag=True,
    help="Also compare ids, time, duration, position, signature and salted hashes.",
)
@home_option
def diff(a: str, b: str, include_volatile: bool, home: str | None) -> int:
    """Compare two receipts, each a file or an id or number in the store.

    Arguments and results are compared if the store can decrypt them.

    Exit status: 0 same, 1 different, 2 one could not be read.
    """
    try:
        archive = Archive(home)
        receipts = [_load_receipt(name, archive) for name in (a, b)]
        payloads = [_decode_payload(receipt, archive) for receipt in receipts]
    except (MizanError, OSError) as error:
        click.echo(f"mizan: {escape_controls(str(error))}", err=True)
        return _UNREADABLE_STATUS
    is_salted = all("hash_scheme" in receipt for receipt in receipts)
    ignored = (
        ()
        if include_volatile
        else _VOLATILE_FIELDS + (*_SALTED_FIELDS, "claim.result_hash") * is_salted
    )
    differences = list(_find_differences("", receipts[0], receipts[1], ignored))
    if all(payloads):
        differences += _find_differences("", payloads[0], payloads[1], ())
    for path, first, second in differences:
        click.echo(escape_controls(f"{path}: {_format_value(first)} -> {_format_value(second)}"))
    if not differences:
        click.echo("The receipts are the same.")
    if is_salted and not all(payloads):
        click.echo("Arguments and results were not compared: their payloads are not at hand.")
    return int(bool(differences))


def _load_receipt(name: str, archive: Archive) -> Document:
    if is_stored_receipt_reference(name):
        return archive.load_receipt(name)
    entries = list(islice(read_receipts(name), 2))
    if len(entries) > 1:
        raise Malformed(f"{name} contains more than one receipt; expected one")
    return entries[0][1]


def _decode_payload(receipt: Document, archive: Archive) -> dict[str, Any] | None:
    """Return None if the payload is unavailable: a tampered receipt can still be compared."""
    if archive.encrypted_store.exists():
        with suppress(MizanError):
            if (payload := archive.load_payload(receipt)) and payload.input and payload.output:
                return {
                    "arguments": json.loads(payload.input),
                    "result": json.loads(payload.output),
                }
    return None


def _find_differences(
    path: str, first: Any, second: Any, ignored: tuple[str, ...]
) -> Iterator[tuple[str, Any, Any]]:
    if path in ignored:
        return
    if type(first) is type(second) is list:
        first, second = dict(enumerate(first)), dict(enumerate(second))
    if type(first) is type(second) is dict:
        for key in first | second:
            child_path = (
                f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".removeprefix(".")
            )
            yield from _find_differences(
                child_path, first.get(key, _ABSENT), second.get(key, _ABSENT), ignored
            )
    elif type(first) is not type(second) or first != second:
        yield path, first, second


def _format_value(value: object) -> str:
    return "(absent)" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
