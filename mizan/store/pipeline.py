"""A PostgreSQL connection that queues statements until their rows are needed.

All other writers block while one holds the store's lock, so round trips dominate. psycopg's cursors
would add about 50% to each and have no timeout, so this module uses its libpq layer.
"""

import re
import select
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from psycopg import OperationalError, errors, pq
from psycopg.pq.abc import PGconn, PGresult

from mizan.core import limits
from mizan.store.database import Values

# Longer than the server's lock timeout, which has a clearer message.
_RESPONSE_TIMEOUT_MS = (limits.STORE_WAIT_SECONDS + 2) * 1000
_BINARY = 1
_ESCAPED = re.compile("\1([\1\2])")


def escape_nul(text: str) -> str:
    """Escape NUL, which PostgreSQL text cannot contain and a model can put in a name."""
    return text.replace("\1", "\1\1").replace("\0", "\1\2")


def _decode_text(data: bytes) -> str:
    text = data.decode()
    return (
        _ESCAPED.sub(lambda match: "\0" if match[1] == "\2" else "\1", text)
        if "\1" in text
        else text
    )


def _decode_integer(data: bytes) -> int:
    return int.from_bytes(data, signed=True)


_BOOL, _BYTEA, _INT8, _INT2, _INT4 = 16, 17, 20, 21, 23
_DECODERS: dict[int, Callable[[bytes], Any]] = {
    _BYTEA: bytes,
    **dict.fromkeys((_BOOL, _INT8, _INT2, _INT4), _decode_integer),
}


def _encode_parameter(value: object) -> bytes | None:
    if type(value) is str:
        return (escape_nul(value) if "\0" in value or "\1" in value else value).encode()
    return value if value is None or isinstance(value, bytes) else escape_nul(str(value)).encode()


def _translate_sql(sql: str) -> bytes:
    sql = sql.replace("CAST(document AS BLOB)", "convert_to(document, 'UTF8')")
    first, *rest = (
        sql.replace("COLLATE BINARY", 'COLLATE "C"').replace(" AS BLOB)", " AS BYTEA)").split("?")
    )
    return (first + "".join(f"${index}{part}" for index, part in enumerate(rest, 1))).encode()


class Statement:
    def __init__(self, pipeline: "Pipeline", sql: str, values: Values) -> None:
        self._pipeline = pipeline
        self.sql, self.values = sql, values
        self.result: PGresult | None = None

    def _get_result(self) -> PGresult:
        if self.result is None:
            self._pipeline.send()
        assert self.result is not None
        return self.result

    @property
    def rowcount(self) -> int:
        return self._get_result().command_tuples or 0

    def __iter__(self) -> Iterator[Any]:
        result = self._get_result()
        decoders = [
            (column, _DECODERS.get(result.ftype(column), _decode_text))
            for column in range(result.nfields)
        ]
        get_value = result.get_value
        for row in range(result.ntuples):
            yield tuple(
                [
                    None if (value := get_value(row, column)) is None else decode(value)
                    for column, decode in decoders
                ]
            )

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def fetchall(self) -> list[Any]:
        return list(self)


class Pipeline:
    """A statement queue. It is unusable after a psycopg error."""

    def __init__(self, connection: PGconn) -> None:
        self._connection = connection
        self._queued: list[Statement] = []
        self._prepared: dict[str, bytes] = {}
        self._poll = select.poll()

    def execute(self, sql: str, values: Values = (), /) -> Statement:
        self._queued.append(statement := Statement(self, sql, values))
        return statement

    def executemany(self, sql: str, rows: Iterable[Values], /) -> None:
        for values in rows:
            self.execute(sql, values)

    def roll_back(self) -> None:
        self._queued.clear()
        if self._connection.transaction_status != pq.TransactionStatus.IDLE:
            self.execute("ROLLBACK")
            self.send()

    @property
    def is_between_round_trips(self) -> bool:
        return self._connection.pipeline_status == pq.PipelineStatus.OFF

    def send(self) -> None:
        """Send the queue in one round trip. Outside BEGIN, its statements are one transaction."""
        connection, statements, self._queued = self._connection, self._queued, []
        expected: list[Statement | None] = []
        connection.enter_pipeline_mode()
        for statement in statements:
            if (name := self._prepared.get(statement.sql)) is None:
                name = self._prepared[statement.sql] = b"m%d" % len(self._prepared)
                connection.send_prepare(name, _translate_sql(statement.sql))
                expected.append(None)
            values = statement.values
            formats = [int(isinstance(value, bytes)) for value in values]
            connection.send_query_prepared(
                name, list(map(_encode_parameter, values)), formats, _BINARY
            )
            expected.append(statement)
        connection.pipeline_sync()
        while connection.flush():
            self._wait_for_socket(select.POLLIN | select.POLLOUT)
        for recipient in expected:
            result = self._read_result()
            if recipient is not None:
                recipient.result = result
        self._read_result()
        connection.exit_pipeline_mode()

    def _read_result(self) -> PGresult:
        connection = self._connection
        for _ in range(2):  # a null ends each statement's results
            while connection.is_busy():
                self._wait_for_socket(select.POLLIN)
            if (result := connection.get_result()) is not None:
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    raise errors.error_from_result(result)
                return result
        raise OperationalError("the connection was lost")

    def _wait_for_socket(self, events: int) -> None:
        self._poll.register(self._connection.socket, events)
        if not self._poll.poll(_RESPONSE_TIMEOUT_MS):
            raise OperationalError("the server does not answer")
        self._connection.consume_input()
