"""Bearer tokens for Mizan's servers. The home directory stores only their hashes."""

import hashlib
import json
import secrets
import time
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from mizan.core import limits
from mizan.core.errors import BadKey, MizanError
from mizan.core.file_names import TOKENS_FILE
from mizan.core.files import lock_directory, read_text, write_private
from mizan.store.home import Home

Role = Literal["viewer", "approver", "agent"]
ROLES = get_args(Role)


class Holder(NamedTuple):
    name: str
    role: Role
    expires: float | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


class Tokens:
    def __init__(self, home: Home) -> None:
        self._home, self._path = home, home.path / TOKENS_FILE

    def _read_holders(self) -> dict[str, Holder]:
        if not self._path.exists():
            return {}
        text = read_text(self._path, limits.KEY_FILE_BYTES, BadKey)
        try:
            return _parse_holders(text)
        except (ValueError, TypeError, AttributeError) as error:
            raise BadKey(f"{self._path} is damaged: {error}") from None

    def _write_holders(self, holders: dict[str, Holder]) -> None:
        data = json.dumps({digest: holder._asdict() for digest, holder in holders.items()}).encode()
        if len(data) > limits.KEY_FILE_BYTES:  # a larger file would be unreadable
            raise MizanError(f"{self._path} has no room for another token; revoke some")
        write_private(self._path, data)

    def list_holders(self) -> list[Holder]:
        return list(self._read_holders().values())

    def create(self, name: str, role: Role, ttl_seconds: float | None = None) -> str:
        self._home.create()
        token = f"mzn_{secrets.token_urlsafe(32)}"
        with lock_directory(self._home.path):
            holders = self._read_holders()
            if any(holder.name == name for holder in holders.values()):
                raise MizanError(f"{name} already has a token; revoke it first")
            self._write_holders(
                holders
                | {
                    _hash_token(token): Holder(
                        name, role, ttl_seconds and time.time() + ttl_seconds
                    )
                }
            )
        return token

    def revoke(self, name: str) -> None:
        if all(holder.name != name for holder in self.list_holders()):
            raise MizanError(f"{name} has no token")
        with lock_directory(self._home.path):
            self._write_holders(
                {
                    digest: holder
                    for digest, holder in self._read_holders().items()
                    if holder.name != name
                }
            )

    def find_holder(self, token: str) -> Holder | None:
        """Return the holder of `token`. The file is reread, so a revocation applies immediately."""
        holder = self._read_holders().get(_hash_token(token.strip()))
        return None if holder is None or holder.has_expired else holder


@lru_cache(1)
def _parse_holders(text: str) -> dict[str, Holder]:
    return {digest: Holder(**fields) for digest, fields in json.loads(text).items()}


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
