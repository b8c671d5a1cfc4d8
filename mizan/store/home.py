"""The home directory and its key files."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mizan.core import limits
from mizan.core.errors import BadKey, StoreError
from mizan.core.file_names import (
    DATA_KEY,
    HOME_FILES,
    HOME_NAME,
    POLICY_NAMES,
    PUBLIC_KEYS,
    SIGNING_KEY,
    STORE,
)
from mizan.core.files import (
    FileMonitor,
    StrPath,
    is_writable,
    lock_directory,
    make_absolute,
    read_text,
    write_private,
)
from mizan.receipt.document import get_current_timestamp
from mizan.signing import Ed25519Signer, PublicKey, Signer, merge_public_keys, parse_hex_key
from mizan.store import key_files

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


_GITIGNORE = ".gitignore"
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SQLITE_SPECIAL_NAME = re.compile(r":memory:|file:|sqlite3?(?:\+\w+)?:", re.IGNORECASE)


def read_key[T](path: StrPath, parse: Callable[[str], T]) -> T:
    text = read_text(path, limits.KEY_FILE_BYTES, BadKey)
    try:
        return parse(text)
    except BadKey as error:
        raise BadKey(f"{path}: {error}") from None


class Home:
    """The home directory. It and its files are created lazily."""

    def __init__(self, path: Path, store: StrPath | None = None) -> None:
        self.path = path
        self.public_keys_path = path / PUBLIC_KEYS
        self.store = parse_store_location(store or os.environ.get("MIZAN_STORE") or path / STORE)
        self._environment_data_key = os.environ.get("MIZAN_DATA_KEY")
        self._environment_signing_key = os.environ.get("MIZAN_SIGNING_KEY")
        self.has_environment_signer = bool(self._environment_signing_key)

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._check_owner()
        with lock_directory(self.path):
            if self.is_ignored():
                return
            if (is_dedicated := self.is_dedicated()) and self.path.stat().st_uid == os.geteuid():
                self.path.chmod(0o700)
            # In a shared directory, ignore only Mizan's files. Each has a private mode.
            patterns = ["*"] if is_dedicated else [f"{name}*" for name in HOME_FILES]
            with (self.path / _GITIGNORE).open("a") as file:
                file.write("\n" * bool(file.tell()) + "\n".join(patterns) + "\n")

    def create_if_writable(self) -> bool:
        """Return False for a read-only location, which keys from the environment do not need."""
        if can_write := is_writable(self.path):
            self.create()
        elif os.access(self.path, os.F_OK):
            self._check_owner()
        return can_write

    def _check_owner(self) -> None:
        if self.path.lstat().st_uid not in (os.geteuid(), 0) and self.path.name == HOME_NAME:
            raise StoreError(f"{self.path} belongs to another user; set MIZAN_HOME to your own")

    def is_dedicated(self) -> bool:
        """Return whether the directory is used only by Mizan."""
        known_names = (
            (*HOME_FILES, _GITIGNORE) if b"*" in self._read_ignore_patterns() else HOME_FILES
        )
        entries = self.path.iterdir()
        return self.path.name == HOME_NAME or all(
            entry.name.startswith(known_names) for entry in entries
        )

    def is_ignored(self) -> bool:
        """Return whether .gitignore covers Mizan's files."""
        return not {b"*", f"{STORE}*".encode()}.isdisjoint(self._read_ignore_patterns())

    def _read_ignore_patterns(self) -> list[bytes]:
        return path.read_bytes().split() if (path := self.path / _GITIGNORE).exists() else []

    def _ensure_key_file(self, name: str, variable: str, generate: Callable[[], bytes]) -> Path:
        path = self.path / name
        if not path.exists():
            if not self.create_if_writable():
                raise StoreError(
                    f"{path} cannot be created in a read-only location; set {variable}, or set "
                    "MIZAN_HOME to a writable directory"
                )
            with lock_directory(self.path):
                if not path.exists():
                    write_private(path, generate())
        return path

    def has_signer(self) -> bool:
        return self.has_environment_signer or (self.path / SIGNING_KEY).exists()

    def load_signer(self) -> Ed25519Signer:
        if self._environment_signing_key:
            try:
                return key_files.parse_signer(self._environment_signing_key)
            except BadKey as error:
                raise BadKey(f"MIZAN_SIGNING_KEY: {error}") from None
        path = self._ensure_key_file(
            SIGNING_KEY,
            "MIZAN_SIGNING_KEY",
            lambda: key_files.serialize_private_key(Ed25519Signer.generate()),
        )
        return read_key(path, key_files.parse_signer)

    def replace_signer(self) -> Ed25519Signer:
        if self._environment_signing_key:
            raise BadKey(
                "the key is in MIZAN_SIGNING_KEY: put a new one there, from `mizan keygen`"
            )
        if not self.has_signer() and any(key.is_external for key in self.read_public_keys()):
            raise BadKey(
                "this directory has no signing key: change the `signer` that the application passes"
            )
        self.create()
        signer = Ed25519Signer.generate()
        write_private(self.path / SIGNING_KEY, key_files.serialize_private_key(signer))
        self.register_signer(
            signer
        )  # last, because guards with a sink reload when the list changes
        return signer

    def load_data_key(self, *, create: bool) -> "DataKey":
        from mizan.receipt.data_key import DataKey

        if self._environment_data_key:
            return DataKey(self._load_data_key_versions)
        if create:
            self._ensure_key_file(
                DATA_KEY,
                "MIZAN_DATA_KEY",
                lambda: key_files.serialize_key_file({"versions": [os.urandom(32).hex()]}),
            )
        return DataKey(self._load_data_key_versions, FileMonitor(self.path / DATA_KEY))

    def _load_data_key_versions(self) -> list[bytes]:
        if self._environment_data_key:
            return [
                parse_hex_key(version, "MIZAN_DATA_KEY")
                for version in self._environment_data_key.split(",")
            ]
        if not (path := self.path / DATA_KEY).exists():
            raise BadKey(
                f"{path} is missing, and no payload can be read without it; restore it from a "
                "backup, or set MIZAN_DATA_KEY"
            )
        return read_key(path, _parse_versions)

    def add_data_key(self) -> int:
        if self._environment_data_key:
            raise BadKey("the key is in MIZAN_DATA_KEY: add a comma and 64 new hex digits there")
        with lock_directory(self.path):
            versions = [
                version.hex() for version in (*self._load_data_key_versions(), os.urandom(32))
            ]
            write_private(
                self.path / DATA_KEY, key_files.serialize_key_file({"versions": versions})
            )
        return len(versions)

    def read_public_keys(self) -> list[PublicKey]:
        """Return every Ed25519 key that has signed from this directory, or was revoked in it."""
        if not self.public_keys_path.exists():
            return []
        return read_key(self.public_keys_path, key_files.parse_public_keys)

    def register_signer(self, signer: Signer, *, is_given: bool = False) -> PublicKey | None:
        """Register the public key of `signer`, if it has one. Raise BadKey if it is revoked."""
        if not hasattr(signer, "public_key_hex"):
            return None
        public = parse_hex_key(signer.public_key_hex(), "the signer's public key")
        registered = next((key for key in self.read_public_keys() if key.key == public), None)
        if registered is None:
            registered = PublicKey(public, signer.key_id, get_current_timestamp(), None, is_given)
            if self.create_if_writable():
                registered = self.save_public_key(registered)
        key_files.check_not_revoked(registered)
        return registered

    def save_public_key(self, key: PublicKey) -> PublicKey:
        self.create()
        with lock_directory(self.path):
            keys = merge_public_keys([*self.read_public_keys(), key])
            write_private(self.public_keys_path, key_files.serialize_public_keys(keys))
        return next(entry for entry in keys if entry.key == key.key)


def get_protected_paths(home: Home, policy_paths: Iterable[Path]) -> list[Path]:
    """Return the paths that no tool may access, including where a policy could be planted."""
    policies = list(policy_paths)
    if home.path.name == HOME_NAME:
        policies += [home.path.with_name(name) for name in POLICY_NAMES]
    # If the home is or contains the working directory, only Mizan's files are protected.
    contains_workspace = Path.cwd().is_relative_to(home.path)
    home_paths = [home.path / name for name in HOME_FILES] if contains_workspace else [home.path]
    return [*home_paths, *([home.store] if isinstance(home.store, Path) else []), *policies]


def parse_store_location(location: StrPath) -> Path | str:
    """Return `location` as an absolute SQLite path or a normalized PostgreSQL URL."""
    text = os.fspath(location).strip()
    if scheme := _POSTGRES.match(text):
        return f"postgresql://{text[scheme.end() :]}"
    if _SQLITE_SPECIAL_NAME.match(text):
        raise StoreError(
            "the store must be a SQLite file's path or a postgresql:// URL, not `:memory:` or a "
            "`file:` or `sqlite:` URI; for a disposable store, set `home` to a temporary directory"
        )
    # `location` may contain a password, so it is never echoed or used as a file name.
    if re.search(r"://|postgres(ql)?:/|(^|\s)(host|dbname|password)=", text):
        raise StoreError("the store must be a SQLite file's path, or a postgresql:// URL")
    return make_absolute(location)


def _parse_versions(text: str) -> list[bytes]:
    versions = key_files.parse_object(text).get("versions")
    if not isinstance(versions, list) or not versions:
        raise BadKey("`versions` must be a list of one or more keys")
    return [parse_hex_key(version, "a data key") for version in versions]
