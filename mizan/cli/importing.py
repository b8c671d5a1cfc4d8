"""`mizan import`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import click

from mizan.cli.evidence import Archive, home_option
from mizan.cli.signers import key_option, secret_option, select_store_signer
from mizan.cli.tables import echo_json, json_option
from mizan.core.errors import TranscriptError
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.engine.discovery import find_home, find_policy, load_policy
from mizan.signing import Signer
from mizan.store import key_files
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.home import read_key
from mizan.tooling.transcripts.hosts import READERS, open_transcripts
from mizan.tooling.transcripts.importer import Importer
from mizan.tooling.transcripts.tally import ImportStats, LocationSample

_MAX_LOCATIONS_SHOWN = 3


def _select_signer(archive: Archive, key: str | None, secret_env: str) -> Signer | None:
    """Return None for a new log without `key`: it uses the home directory's key, like a guard."""
    with closing(archive.encrypted_store.store):
        if archive.encrypted_store.exists() and archive.store.count_receipts():
            return select_store_signer(archive, key, secret_env)
    return None if key is None else read_key(key, key_files.parse_signer)


def _has_no_transcripts(tally: ImportStats) -> bool:
    return not (tally.transcripts or tally.not_understood)


def _format_occurrences(label: str, by_type: dict[str, LocationSample]) -> Iterator[str]:
    for entry_type, occurrences in by_type.items():
        locations = occurrences.places[:_MAX_LOCATIONS_SHOWN] + ["…"] * (
            occurrences.count > _MAX_LOCATIONS_SHOWN
        )
        yield f"  {label}: {entry_type} ({occurrences.count:,}): {'; '.join(locations)}"


def _format_skipped(tally: ImportStats) -> Iterator[str]:
    yield from _format_occurrences("Passed over", tally.passed_over)
    if tally.passed_over:
        yield "  To import one of those, give it as PATH."


def _build_not_found_error(
    location: Path, tally: ImportStats, *, is_explicit_path: bool
) -> TranscriptError:
    hint = "" if is_explicit_path else "; give its PATH"
    lines = [f"there is no transcript at {location}{hint}", *_format_skipped(tally)]
    return TranscriptError("\n".join(map(escape_controls, lines)))


def _echo_summary(host: str, location: Path, tally: ImportStats) -> None:
    if _has_no_transcripts(tally):
        lines = [f"{host}: skipped, since there is no transcript at {location}."]
    else:
        lines = _format_summary(host, location, tally)
    click.echo("\n".join(map(escape_controls, [*lines, *_format_skipped(tally)])))


def _format_summary(host: str, location: Path, tally: ImportStats) -> list[str]:
    lines = [
        f"{host}: added {format_count(tally.calls, 'call')} "
        f"and {format_count(tally.answers, 'answer')} "
        f"from {format_count(tally.transcripts, 'transcript')} at {location}."
    ]
    if tally.claims:
        lines.append(
            f"  {format_count(tally.claims, 'claim')}, {tally.false_claims:,} not verified."
        )
    skipped_counts = {
        "Already imported": tally.already_imported,
        "Already recorded by a hook": tally.recorded_live,
        "Perhaps still running, and left for the next import": tally.running,
    }
    lines += (f"  {label}: {count:,}" for label, count in skipped_counts.items() if count)
    return [*lines, *_format_occurrences("Not understood", tally.not_understood)]


@click.command("import")
@click.argument("host", type=click.Choice([*READERS, "all"]))
@click.argument("path", required=False)
@click.option(
    "--policy", metavar="FILE", help="Supplies home and claims.words. [default: the nearest]"
)
@json_option
@key_option
@secret_option
@home_option
def import_(
    host: str,
    path: str | None,
    policy: str | None,
    as_json: bool,
    key: str | None,
    secret_env: str,
    home: str | None,
) -> int:
    """Convert an agent's past transcripts to receipts, marked as imported, and audit its claims.

    PATH is a file or directory that overrides the host's default. It is never modified, and a
    repeated import adds only new entries. Exit status: 0, or 1 if none of a host's transcripts
    could be read.
    """
    if host == "all" and path is not None:
        raise click.UsageError("PATH requires a single host, got `all`")
    policy_path = find_policy(policy, Path.cwd())
    loaded_policy, archive = (
        load_policy(policy_path),
        Archive(str(find_home(home, policy_path, Path.cwd()))),
    )
    results: dict[str, tuple[Path, ImportStats]] = {}
    for name in READERS if host == "all" else [host]:
        location = READERS[name].default_location() if path is None else Path(path)
        results[name] = location, (tally := ImportStats())
        with open_transcripts(name, location, tally) as transcripts:
            if transcripts:
                signer = _select_signer(archive, key, secret_env)
                # No fsync is needed: the next import restores what a power failure loses.
                encrypted_store = EncryptedStore(archive.home, sync=False)
                with closing(encrypted_store.store):
                    Importer(name, encrypted_store, signer, loaded_policy, tally).run(transcripts)
        if host != "all" and _has_no_transcripts(tally):
            raise _build_not_found_error(location, tally, is_explicit_path=path is not None)
        if not as_json:
            _echo_summary(name, location, tally)
    if as_json:
        echo_json(
            {
                name: {
                    "location": escape_controls(str(location)),
                    "skipped": _has_no_transcripts(tally),
                }
                | asdict(tally)
                for name, (location, tally) in results.items()
            }
        )
    return int(any(tally.not_understood and not tally.transcripts for _, tally in results.values()))
