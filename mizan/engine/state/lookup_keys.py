"""Derives the keyed hashes that identify rows without revealing a user, run or argument."""

from mizan.signing import Mac


def derive_lookup_key(mac: Mac, parts: tuple[object, ...], byte_count: int = 20) -> bytes:
    """Return the truncated MAC of `parts`. Stores hold these keys, so the encoding is fixed."""
    return mac(ascii(parts).encode())[:byte_count]
