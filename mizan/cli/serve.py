"""`mizan serve`."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from mizan.cli.approvals import resolve_user_name
from mizan.cli.evidence import home_option
from mizan.cli.logs import Log, checkpoints_option, read_checkpoints
from mizan.cli.signers import secret_option
from mizan.core import http_server
from mizan.core.errors import LogTruncated
from mizan.core.file_names import CONSOLE_PORT
from mizan.engine.discovery import find_policy
from mizan.engine.guard import Guard
from mizan.engine.state.approvals import Approvals
from mizan.policy.policy import NO_POLICY
from mizan.policy.source import Source
from mizan.servers.console.access import AccessControl
from mizan.servers.console.app import Console
from mizan.servers.console.chain_monitor import ChainMonitor
from mizan.servers.console.receipt_poller import ReceiptPoller
from mizan.servers.console.records import StoreQueries
from mizan.servers.console.service import ConsoleService
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.home import Home
from mizan.store.tokens import Holder, Tokens
from mizan.tooling.authoring.loading import PolicyFile, open_policy


def _create_verifier(home: str, secret_env: str, checkpoints: Sequence[str]) -> ChainMonitor:
    def verify_log() -> None:
        log = Log(None, home, secret_env, ())
        log.require_keys()
        anchors = read_checkpoints(checkpoints, log.keys)
        log.verify(heads=[anchor.head for anchor in anchors], quiet=True)

    options = [f"--home={home}", f"--secret-env={secret_env}"]
    options += [f"--checkpoint={path}" for path in checkpoints]
    return ChainMonitor(verify_log, options, has_checkpoint=bool(checkpoints))


def _parse_console_url(
    context: click.Context, option: click.Parameter, url: str | None
) -> str | None:
    if url and not re.fullmatch(r"https?://[^/?#@\s]+/?", url):
        raise click.BadParameter(
            "expected only a scheme and a host, such as https://mizan.example.com"
        )
    return url and url.rstrip("/")


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=CONSOLE_PORT, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--url",
    envvar="MIZAN_CONSOLE_URL",
    callback=_parse_console_url,
    help="The public URL, if users connect by host name or proxy. [default: MIZAN_CONSOLE_URL]",
)
@click.option("--tls-cert", type=click.Path(exists=True), help="A PEM certificate, to serve HTTPS.")
@click.option("--tls-key", type=click.Path(exists=True), help="Its key, if in a separate file.")
@click.option("--sign-in", is_flag=True, help="Print a sign-in link even if approvers have tokens.")
@click.option(
    "--shared-runs", is_flag=True, help="Let any agent's token join any run, with its facts."
)
@click.option("--policy", metavar="FILE", help="[default: the nearest mizan.yaml]")
@checkpoints_option
@secret_option
@home_option
def serve(
    port: int,
    host: str,
    url: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    sign_in: bool,
    shared_runs: bool,
    policy: str | None,
    checkpoints: Sequence[str],
    secret_env: str,
    home: str | None,
) -> None:
    """Serve the web console and the JSON API. Every request needs a token or a sign-in."""
    policy_path = find_policy(policy, Path.cwd())
    file = (
        open_policy(policy_path)
        if isinstance(policy_path, Path)
        else PolicyFile(Path(), Source({}), NO_POLICY)
    )
    file.policy.path = policy_path if isinstance(policy_path, Path) else None
    secret = os.environ.get(secret_env) or None
    guard = Guard(file.policy, home=home, secret=secret)
    # A separate connection, so that console queries never block an agent's call.
    encrypted_store = EncryptedStore(Home(guard.home))
    is_read_only = encrypted_store.exists() and not encrypted_store.store.database.is_writable()

    def sweep_calls() -> None:
        # The console must still show a log that rejects writes.
        if not is_read_only:
            with suppress(LogTruncated):
                guard.pipeline.leases.finalize_expired()

    sweep_calls()
    tokens = Tokens(encrypted_store.home)
    access = AccessControl(tokens, url, is_local=http_server.is_loopback(host))
    records = StoreQueries(encrypted_store, Approvals(encrypted_store, time.time), secret)
    poller = ReceiptPoller(encrypted_store.store, sweep_calls)
    verifier = _create_verifier(str(guard.home), secret_env, checkpoints)
    console = Console(ConsoleService(guard, file, access, records, poller, verifier, shared_runs))
    tls = http_server.build_tls_options(tls_cert, tls_key)
    listener, address = http_server.create_listening_socket(host, port)
    poller.start()
    address = f"http{'s' * bool(tls)}://{address}"
    click.echo(f"Listening on {address}")
    if sign_in or not any(
        holder.role == "approver" and not holder.has_expired for holder in tokens.list_holders()
    ):
        code = access.create_invitation(Holder(resolve_user_name(None), "approver"))
        click.echo(f"Sign in, once, within the hour: {url or address}/sign-in?code={code}")
    if policy_path is None:
        click.echo("No policy was found, so only the built-in checks decide /api/begin.", err=True)

    def on_shutdown() -> None:
        poller.is_closing = True
        verifier.stop()

    http_server.run_server(console, listener, on_shutdown, proxy_headers=False, ws="none", **tls)
