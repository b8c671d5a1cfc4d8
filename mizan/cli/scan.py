"""`mizan scan`."""

import asyncio
import json
import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mizan.cli.evidence import SECRET_VARIABLE
from mizan.cli.tables import echo_json
from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.files import write_private
from mizan.core.terminal import escape_controls
from mizan.mcpscan.decisions import MODES, ScanConfig, decide, report
from mizan.mcpscan.findings import ARABIC_RULES, RULES
from mizan.mcpscan.inventory import (
    InventoryEntry,
    flag_name_collisions,
    flag_pin_changes,
    scan_server_listing,
)
from mizan.mcpscan.sarif import build_sarif_log
from mizan.servers.gateway.config import build_endpoint, parse_client_servers
from mizan.servers.gateway.messages import ConnectionFactory
from mizan.servers.gateway.stdio import Command
from mizan.tooling.authoring.json_files import read_json_values

_NOT_SCANNED = object()
_RULE_CHOICE = click.Choice(list(RULES), case_sensitive=False)


class _ScanError(MizanError):
    exit_status = 3


def _may_launch(name: str, server: ConnectionFactory, yes: bool) -> bool:
    action = (
        f"run `{shlex.join(server.argv)}`"
        if isinstance(server, Command)
        else f"connect to {server.url}"  # type: ignore[attr-defined]
    )
    if isinstance(server, Command) and server.env:
        action += f" with {', '.join(server.env)} set"
    if not (yes or sys.stdin.isatty()):
        raise MizanError(f"to scan {name}, Mizan would {action}. Add --yes if you trust that.")
    return yes or click.confirm(escape_controls(f"To scan {name}, {action}?"), err=True)


def _fetch_listing(name: str, server: ConnectionFactory, timeout: float) -> Any:
    from mizan.servers.gateway.listing import fetch_server_listing

    try:
        return asyncio.run(fetch_server_listing(server, timeout))
    except MizanError as error:  # the other servers' findings must still be reported
        click.echo(escape_controls(f"{name} was not scanned: {error}"), err=True)
        return _NOT_SCANNED


def _load_listings(
    target: str | None, command: str | None, yes: bool, timeout: float
) -> dict[str, Any]:
    if command is not None:
        servers: dict[str, ConnectionFactory] | None = {
            command: Command(shlex.split(command) or [""], {})
        }
    elif str(target).startswith(("http://", "https://")):
        return {str(target): _fetch_listing(str(target), build_endpoint(str(target), {}), timeout)}
    else:
        values = read_json_values(str(target), limits.TOOL_FILE_BYTES, MizanError)
        if (servers := parse_client_servers(values[0], str(target))) is None:
            return {os.path.relpath(str(target)): values[0] if len(values) == 1 else values}
    allowed = {
        name: server for name, server in (servers or {}).items() if _may_launch(name, server, yes)
    }
    if not allowed:
        raise MizanError("no server was scanned")
    return {
        name: _fetch_listing(name, server, timeout) if name in allowed else _NOT_SCANNED
        for name, server in (servers or {}).items()
    }


def _apply_pins(
    servers: list[str], entries: list[InventoryEntry], path: Path, *, repin: bool
) -> list[InventoryEntry]:
    pins = read_json_values(path, limits.TOOL_FILE_BYTES, MizanError)[0] if path.exists() else {}
    if not isinstance(pins, dict) or not all(isinstance(value, dict) for value in pins.values()):
        raise MizanError(f"{path}: expected a pin file, with a JSON object for each server")
    current: dict[str, dict[str, str]] = {server: {} for server in servers}
    for entry in entries:  # a server may list one name twice
        digests = current[entry.server]
        digests[entry.key] = f"{digests.get(entry.key, '')} {entry.digest}".strip()
    for server in servers:
        if server not in pins:
            click.echo(escape_controls(f"Pinned {server}, which is new."), err=True)
        elif removed := sorted(pins[server].keys() - current[server].keys()):
            click.echo(escape_controls(f"{server} no longer has {', '.join(removed)}."), err=True)
    # A change is pinned only with --repin; otherwise the next scan would accept it.
    if (updated := pins | current if repin else current | pins) != pins:
        write_private(path, json.dumps(updated, indent=1, sort_keys=True).encode())
    return list(flag_pin_changes(entries, updated))


def _write_receipts(
    entries: list[InventoryEntry], config: ScanConfig, log_path: str, secret: str | None
) -> None:
    from mizan.chain.log import ReceiptLog
    from mizan.cli.evidence import Archive
    from mizan.engine.inspection.tool_scan import build_scan_stage
    from mizan.receipt.trail import Receipt, StageRecord
    from mizan.signing import choose_signer

    signer, receipt_log = (
        choose_signer(None, secret, None) or Archive(None).home.load_signer(),
        ReceiptLog(log_path),
    )
    for entry in entries:
        stage = StageRecord(
            **build_scan_stage(entry.result, ok=decide(entry.result, config).action != "block")
        )
        receipt = Receipt(entry.digest, entry.result.findings, [stage]).to_v0(
            signer=signer, tool=entry.result.tool_name, kind="scan"
        )
        receipt_log.sign_and_append(
            {key: value for key, value in receipt.items() if key not in ("signature", "key_id")},
            signer,
        )


def _serialize_entry(entry: InventoryEntry, arabic: bool) -> dict[str, Any]:
    findings = [
        asdict(finding)
        | {"message": finding.message, "remediation": finding.remediation}
        | ({"arabic": finding.rule_id in ARABIC_RULES} if arabic else {})
        for finding in entry.result.findings
    ]
    return {
        "server": entry.server,
        "kind": entry.kind,
        "name": entry.result.tool_name,
        "findings": findings,
    }


@click.command()
@click.argument("target", metavar="FILE|URL", required=False)
@click.option("--command", "command", metavar="COMMAND", help="Scan the server that this starts.")
@click.option("--mode", type=click.Choice(MODES), default="block", show_default=True)
@click.option(
    "--format", "output_format", type=click.Choice(["text", "json", "sarif"]), default="text"
)
@click.option("--json", "output_format", flag_value="json", help="Short for --format json.")
@click.option("--arabic", is_flag=True, help="List Arabic-specific findings separately.")
@click.option(
    "--allow-rule",
    multiple=True,
    type=_RULE_CHOICE,
    metavar="ID",
    help="Ignore this rule's findings.",
)
@click.option(
    "--deny-rule",
    multiple=True,
    type=_RULE_CHOICE,
    metavar="ID",
    help="Treat this rule's findings as high severity.",
)
@click.option(
    "--pins", type=click.Path(path_type=Path), help="Pin new servers here, and report changes."
)
@click.option("--repin", is_flag=True, help="Pin the changed descriptors.")
@click.option("--yes", "-y", is_flag=True, help="Launch servers without asking.")
@click.option("--timeout", default=60.0, show_default=True, help="Timeout per server, in seconds.")
@click.option("--receipt-log", metavar="FILE", help="Append a signed receipt for each descriptor.")
@click.option(
    "--secret-env",
    metavar="NAME",
    default=SECRET_VARIABLE,
    help="The environment variable that holds an HMAC secret.",
)
@click.option("--block-is-1", "is_module", is_flag=True, hidden=True)
def scan(
    target: str | None,
    command: str | None,
    output_format: str | None,
    arabic: bool,
    is_module: bool,
    **options: Any,
) -> int:
    """Scan MCP descriptors for poisoning: a file of them, a client's config, or a live server.

    Exit status: 0 allow, 1 warn, 2 block, 3 not scanned. Under --mode audit a scan always allows.
    """
    if (target is None) == (command is None) or (options["repin"] and not options["pins"]):
        raise click.UsageError(
            "expected exactly one of FILE, URL and --command; --repin requires --pins"
        )
    config = ScanConfig(options["mode"], options["allow_rule"], options["deny_rule"])
    try:
        listings = _load_listings(target, command, options["yes"], options["timeout"])
        unscanned = [name for name in listings if listings[name] is _NOT_SCANNED]
        listings = {name: listings[name] for name in listings if name not in unscanned}
        entries = list(
            flag_name_collisions(
                [entry for name in listings for entry in scan_server_listing(name, listings[name])]
            )
        )
        if options["pins"]:
            entries = _apply_pins(list(listings), entries, options["pins"], repin=options["repin"])
        if options["receipt_log"]:
            _write_receipts(
                entries, config, options["receipt_log"], os.environ.get(options["secret_env"])
            )
    except (MizanError, OSError, ValueError) as error:
        raise (MizanError if is_module else _ScanError)(str(error)) from None
    action = decide((entry.result for entry in entries), config).action
    if output_format == "sarif":
        echo_json(build_sarif_log(entries, target if target and Path(target).is_file() else None))
    elif output_format == "json":
        results = [_serialize_entry(entry, arabic) for entry in entries]
        echo_json(
            {"mode": config.mode, "action": action, "unscanned": unscanned, "results": results}
        )
    else:
        for name in listings:
            text = report(
                [entry.result for entry in entries if entry.server == name], arabic=arabic
            )
            for line in [f"== {name}"] * (len(listings) > 1) + text.split("\n"):
                click.echo(escape_controls(line))
    if config.mode == "audit" and any(entry.result.is_poisoned for entry in entries):
        click.echo("This was an audit. Leave out --mode to fail on high findings.", err=True)
    if not entries:
        click.echo("No descriptor was found, so nothing was scanned.", err=True)
    if action == "block":
        return 1 if is_module else 2
    if unscanned or (not entries and config.mode != "audit"):
        return 1 if is_module else _ScanError.exit_status
    return int(action == "warn" and not is_module)
