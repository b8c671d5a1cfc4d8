"""An incremental parser for server-sent events."""

from typing import NamedTuple


class TooLarge(ValueError):
    """An event exceeds the reader's size limit."""


class Event(NamedTuple):
    name: bytes | None
    data: bytes

    def encode(self) -> bytes:
        """Serialize the event. One with no data becomes a keep-alive comment."""
        name = b"" if self.name is None else b"event: %b\n" % self.name
        return (
            b"%bdata: %b\n\n" % (name, self.data.replace(b"\n", b"\ndata: "))
            if self.data
            else b":\n\n"
        )


class Reader:
    def __init__(self, limit: int) -> None:
        self.last_fields: dict[str, str] = {}
        """The most recent values of the `id` and `retry` fields."""
        self._limit, self._size = limit, 0
        self._partial_line, self._data = bytearray(), list[bytes]()
        self._name: bytes | None = None
        self._follows_carriage_return = False

    def feed(self, chunk: bytes) -> list[Event]:
        if self._follows_carriage_return and chunk.startswith(b"\n"):
            chunk, self._follows_carriage_return = chunk[1:], False
        self._follows_carriage_return = (
            chunk.endswith(b"\r") if chunk else self._follows_carriage_return
        )
        *lines, remainder = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        events = []
        for line_end in lines:
            line = bytes(self._partial_line) + line_end
            self._partial_line.clear()
            field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if not line:
                events.append(Event(self._name, b"\n".join(self._data)))
                self._name, self._data, self._size = None, [], 0
            elif field == b"data":
                self._data.append(value.removeprefix(b" "))
                self._size += len(value)
            elif field == b"event":
                self._name = value.strip()
            elif field in (b"id", b"retry"):
                self.last_fields[field.decode()] = value.strip().decode(errors="replace")
        self._partial_line += remainder
        if self._size + len(self._partial_line) > self._limit:
            raise TooLarge(f"an event exceeds the limit of {self._limit:,} bytes")
        return events
