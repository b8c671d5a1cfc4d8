"""`mizan doctor`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import click

from mizan.chain.verification import verify_tail
from mizan.cli.evidence import Archive, home_option
from mizan.cli.logs import checkpoints_option, read_checkpoints
from mizan.cli.signers import key_option, secret_option, select_store_signer
from mizan.cli.tables import echo_json, json_option
from mizan.core.errors import MizanError
from mizan.core.terminal import escape_controls
from mizan.engine.discovery import find_home, find_policy
from mizan.engine.events import Events
from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.tooling.doctor import local
from mizan.tooling.doctor.findings import Finding
from mizan.tooling.doctor.frameworks import diagnose_frameworks

_COLOURS = {"ok": "green", "fixed": "green", "warning": "yellow", "failed": "red"}
_TAIL_LENGTH = 1000


def _run_check(
    area: str, check: Callable[[], Iterable[Finding]], *, fix: bool
) -> Iterator[Finding]:
    try:
        for finding in check():
            if fix and finding.fix is not None:
                finding.fix()
                finding = finding._replace(
                    state="fixed", message=f"Was: {finding.message}", fix=None
                )
            yield finding
    except (MizanError, OSError) as error:
        yield Finding(area, "failed", str(error))


@click.command()
@click.option(
    "--fix",
    is_flag=True,
    help="Restrict permissions, finalize orphaned calls and update the index.",
)
@click.option("--policy", metavar="FILE", help="[default: the nearest mizan.yaml]")
@checkpoints_option
@json_option
@key_option
@secret_option
@home_option
def doctor(
    fix: bool,
    policy: str | None,
    checkpoints: Sequence[str],
    as_json: bool,
    key: str | None,
    secret_env: str,
    home: str | None,
) -> int:
    """Check the policy, keys, store and frameworks, and prove that each adapter blocks.

    Exit status: 1 if a check failed, and otherwise 0.
    """
    get_policy_path = cache(lambda: find_policy(policy, Path.cwd()))
    get_archive = cache(lambda: Archive(str(find_home(home, get_policy_path(), Path.cwd()))))

    def verify_log_tail() -> int:
        store, keys = (
            get_archive().store,
            get_archive().load_trusted_keys(os.environ.get(secret_env)),
        )
        for anchor in read_checkpoints(checkpoints, keys):
            store.check_extends(anchor.head)
        links = list(
            store.iter_links(start=(start := max(store.count_receipts() - _TAIL_LENGTH, 0)))
        )
        verify_tail(links, keys, start)
        return len(links)

    def finalize_orphaned_calls() -> None:
        StoreRecorder(
            get_archive().encrypted_store,
            select_store_signer(get_archive(), key, secret_env),
            Events(),
        ).open()

    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "policy": lambda: local.diagnose_policy(get_policy_path()),
        "home": lambda: local.diagnose_home(get_archive().home, is_named=home is not None),
        "keys": lambda: local.diagnose_keys(
            get_archive().encrypted_store, os.environ.get(secret_env)
        ),
        "store": lambda: local.diagnose_store(
            get_archive().encrypted_store, verify_log_tail, finalize_orphaned_calls
        ),
        "adapter": diagnose_frameworks,
    }
    findings = []
    for area, check in checks.items():
        for finding in _run_check(area, check, fix=fix):
            findings.append(finding)
            if not as_json:
                state = click.style(finding.state.ljust(8), fg=_COLOURS[finding.state])
                hint = " `--fix` repairs this." if finding.fix else ""
                click.echo(f"{state}{finding.area:8} {escape_controls(finding.message)}{hint}")
    if as_json:
        echo_json([finding._asdict() | {"fix": finding.fix is not None} for finding in findings])
    return int(any(finding.state == "failed" for finding in findings))
