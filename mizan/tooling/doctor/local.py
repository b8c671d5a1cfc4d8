"""Checks of the policy, home directory, keys and store. None of them modifies data."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from mizan.core.errors import MizanError
from mizan.core.file_names import HOME_FILES, PUBLIC_KEYS
from mizan.core.files import is_writable
from mizan.core.formatting import format_count
from mizan.engine.events import Events
from mizan.engine.pipeline.extensions import load_extensions
from mizan.signing import HmacSigner
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.home import Home
from mizan.store.index import TILE_SIZE
from mizan.store.key_files import check_not_revoked
from mizan.store.keyring import Keyring
from mizan.store.secret import check_store_secret
from mizan.store.tokens import Tokens
from mizan.tooling.authoring.check import get_policy_warnings
from mizan.tooling.authoring.loading import open_policy
from mizan.tooling.doctor.findings import Finding


def diagnose_policy(path: object) -> Iterator[Finding]:
    if not isinstance(path, Path):
        yield Finding(
            "policy",
            "warning",
            "None was found, so only the built-in checks apply. See `mizan init`.",
        )
        return
    policy_file = open_policy(path)
    load_extensions(policy_file.policy.extensions, Events())
    yield Finding(
        "policy", "ok", f"{path} loads, with {format_count(len(policy_file.policy.rules), 'rule')}."
    )
    for warning in get_policy_warnings(policy_file.source, policy_file.policy):
        yield Finding("policy", "warning", warning)
    if (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IWOTH:
        yield Finding(
            "policy",
            "failed",
            f"Anyone can change {path}.",
            partial(path.chmod, mode & ~0o022),
        )


def diagnose_home(home: Home, *, is_named: bool) -> Iterator[Finding]:
    if not home.path.exists():
        message = f"{home.path} does not exist. It will be made at the first call."
        if not is_writable(home.path):
            message = f"{home.path} cannot be created, so the keys must come from the environment."
        yield Finding("home", "warning" if is_named else "ok", message)
        return
    home_files = [path for path in home.path.iterdir() if path.name.startswith(HOME_FILES)]
    findings = []
    for path in [home.path] * home.is_dedicated() + home_files:
        mode = stat.S_IMODE(path.stat().st_mode)
        excess_permissions = mode & (0o022 if path.name == PUBLIC_KEYS else 0o077)
        if excess_permissions:
            fix = (
                partial(path.chmod, mode & ~excess_permissions)
                if path.stat().st_uid == os.geteuid()
                else None
            )
            hint = " If others may have read it, change the key." * path.name.endswith("-key.json")
            findings.append(Finding("home", "failed", f"{path} is open to other users.{hint}", fix))
    if not home.is_ignored():
        findings.append(
            Finding("home", "warning", f"Git does not ignore the keys in {home.path}.", home.create)
        )
    yield from findings or [Finding("home", "ok", f"{home.path} is private.")]


def diagnose_keys(encrypted_store: EncryptedStore, secret: str | None) -> Iterator[Finding]:
    home = encrypted_store.home
    if encrypted_store.exists() and "data_key" in encrypted_store.store.read_meta():
        encrypted_store.load_data_key()
        # The fingerprint covers only the first key version; the newest payload needs the latest.
        for link in encrypted_store.store.iter_links(
            start=encrypted_store.store.count_receipts() - 1
        ):
            encrypted_store.read_payload(encrypted_store.store.parse_document(link))
        yield Finding("keys", "ok", "The data key is the store's.")
        if secret:
            check_store_secret(encrypted_store.store, HmacSigner(secret))
    listed_keys = {key.key.hex(): key for key in Keyring(encrypted_store).list_keys()}
    if home.has_signer():
        signer = home.load_signer()
        if (listed_key := listed_keys.get(signer.public_key_hex())) is not None:
            check_not_revoked(listed_key)
            yield Finding("keys", "ok", f"Signing key {signer.key_id} is listed, and in force.")
        elif encrypted_store.exists():
            yield Finding(
                "keys",
                "warning",
                f"Signing key {signer.key_id} is not listed for verifiers.",
                partial(home.register_signer, signer),
            )
    for holder in Tokens(home).list_holders():
        if holder.has_expired:
            yield Finding("keys", "warning", f"The token of {holder.name} has expired.")


def diagnose_store(
    encrypted_store: EncryptedStore, verify: Callable[[], int], seal: Callable[[], object]
) -> Iterator[Finding]:
    store = encrypted_store.store
    if not encrypted_store.exists():
        yield Finding("store", "ok", f"{store.name} will be made at the first call.")
        return
    if moved_to := not store.database.is_remote and store.read_meta().get("moved_to"):
        raise MizanError(f"{store.name} has moved to {moved_to}; set MIZAN_STORE")
    store.database.commit(
        lambda db: db.execute("DELETE FROM meta WHERE name = ''"), repeatable=True
    )
    store.track_head()
    receipt_count = store.count_receipts()
    yield Finding(
        "store",
        "ok",
        f"{store.name} has {format_count(receipt_count, 'receipt')}, and takes writes.",
    )
    if receipt_count - store.index.count_indexed() >= 2 * TILE_SIZE:
        yield Finding(
            "store",
            "warning",
            "Its index is behind, which slows searches.",
            partial(store.index.index_new_tiles, receipt_count),
        )
    running_count, orphan_count = (
        store.count_intents(),
        sum(1 for _ in store.iter_orphaned_intents()),
    )
    if orphan_count:
        message = (
            f"{format_count(orphan_count, 'call')} never finished, and must be sealed as unknown."
        )
        yield Finding("calls", "warning", message, seal)
    else:
        yield Finding("calls", "ok", f"None was abandoned, and {running_count:,} are running.")
    yield Finding(
        "store",
        "ok",
        f"The last {format_count(verify(), 'receipt')} verified. `mizan verify-log` checks all.",
    )
