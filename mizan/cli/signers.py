"""Selects a command's signing key, which must be one that the log's verifiers trust."""

import os
from collections.abc import Callable
from typing import Any

import click

from mizan.cli.evidence import SECRET_VARIABLE, Archive
from mizan.core.errors import BadKey
from mizan.receipt.document import Document
from mizan.signing import HMAC, HmacSigner, Signer
from mizan.store import key_files
from mizan.store.home import read_key
from mizan.store.keyring import Keyring
from mizan.store.secret import check_store_secret

secret_option = click.option(
    "--secret-env",
    metavar="NAME",
    default=SECRET_VARIABLE,
    show_default=True,
    help="The environment variable that holds the HMAC secret.",
)
key_option: Callable[[Any], Any] = click.option(
    "--key", metavar="FILE", help="The private key to sign with. [default: the home directory's]"
)


def select_log_signer(
    archive: Archive, last_receipt: Document | None, key: str | None, secret_env: str
) -> Signer:
    """Return a signer to follow `last_receipt`. The caller must verify an HMAC secret."""
    keyring, secret = Keyring(archive.encrypted_store), os.environ.get(secret_env)
    is_hmac = last_receipt is not None and last_receipt["signature"]["algorithm"] == HMAC
    if key is None and is_hmac:
        if not secret:
            raise BadKey(f"the log is signed with a secret: set {secret_env}, or give --key")
        return HmacSigner(secret)
    if key is None and not archive.home.has_signer():
        public_keys = keyring.list_keys()
        # If every host in the fleet generates its own key, this host may generate one too.
        if (
            not archive.encrypted_store.exists()
            or not public_keys
            or any(public_key.is_external for public_key in public_keys)
        ):
            raise BadKey(
                "the log's key is not in this home directory: give --key or MIZAN_SIGNING_KEY, or "
                "for a KMS use the guard's own `checkpoint`, `disclose` or `erase`"
            )
        keyring.register_signer(archive.home.load_signer(), is_given=False)
    signer = archive.home.load_signer() if key is None else read_key(key, key_files.parse_signer)
    for public_key in keyring.list_keys():
        if public_key.key.hex() == signer.public_key_hex():
            key_files.check_not_revoked(public_key)
    return signer


def select_store_signer(archive: Archive, key: str | None, secret_env: str) -> Signer:
    last_receipt = archive.load_receipt("last") if archive.store.count_receipts() else None
    signer = select_log_signer(archive, last_receipt, key, secret_env)
    if signer.algorithm == HMAC:
        check_store_secret(archive.store, signer)
    return signer
