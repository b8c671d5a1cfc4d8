"""`mizan policy`. Each subcommand imports its implementation lazily."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mizan.cli.context_option import context_option
from mizan.cli.evidence import Archive, home_option
from mizan.cli.tables import echo_json
from mizan.core.errors import MizanError
from mizan.core.files import make_absolute
from mizan.core.formatting import format_count
from mizan.core.terminal import echo_fields, escape_controls
from mizan.engine.call import Call
from mizan.engine.discovery import find_home
from mizan.receipt.document import truncate_name
from mizan.receipt.encoding import encode
from mizan.store.filters import Filter
from mizan.tooling.authoring.loading import PolicyFile, open_policy

if TYPE_CHECKING:
    from mizan.tooling.authoring.explain import Explanation
    from mizan.tooling.authoring.replay import Change

_policy_argument = click.argument("path", metavar="[POLICY]", required=False)
_policy_option = click.option(
    "--policy",
    "policy_path",
    metavar="FILE",
    help="[default: MIZAN_POLICY, or the nearest mizan.yaml]",
)


def _open_policy_file(*paths: str | None) -> PolicyFile:
    unique_paths = {make_absolute(path) for path in paths if path is not None}
    if len(unique_paths) > 1:
        raise click.UsageError(f"expected one policy, got {len(unique_paths)}")
    return open_policy(next(iter(unique_paths), None))


def _echo_line(text: str) -> None:
    click.echo(escape_controls(text))


@click.group()
def policy() -> None:
    """Check, explain, test, replay or draft a policy."""


@policy.command()
@_policy_argument
@_policy_option
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@click.option("--fact", "facts", multiple=True, metavar="NAME", help="A fact that your code sets.")
def check(path: str | None, policy_path: str | None, strict: bool, facts: tuple[str, ...]) -> int:
    """Load a policy, and warn of rules and facts that have no effect."""
    from mizan.engine.pipeline.extensions import validate_extensions
    from mizan.tooling.authoring.check import get_policy_warnings

    file = _open_policy_file(path, policy_path)
    validate_extensions(file.policy.extensions)
    messages = get_policy_warnings(file.source, file.policy, facts)
    for warning in messages:
        _echo_line(f"warning: {warning}")
    rules = format_count(len(file.policy.rules), "rule")
    _echo_line(f"{file.source.name}: {rules}, {format_count(len(messages), 'warning')}.")
    return int(strict and bool(messages))


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    from mizan.policy.fields import TIME_FORMAT, parse_time

    if text is not None and (time := parse_time(text)) is None:
        raise click.BadParameter(f"must be {TIME_FORMAT}, got {text!r}")
    return None if text is None else time


@policy.command()
@click.argument("tool")
@click.argument("words", metavar="[ARGS]...", nargs=-1)
@_policy_option
@click.option("--user", metavar="ID", help="The calling user.")
@click.option("--agent", metavar="NAME", help="The calling agent.")
@click.option("--run", "run_id", metavar="ID", help="Use this run's facts and limits.")
@click.option("--fact", "facts", multiple=True, metavar="NAME", help="Also assume this fact.")
@context_option
@click.option("--at", "now", metavar="TIME", callback=_parse_time, help="The value of `now`.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@home_option
def explain(
    tool: str,
    words: tuple[str, ...],
    policy_path: str | None,
    facts: tuple[str, ...],
    as_json: bool,
    home: str | None,
    **call_fields: Any,
) -> None:
    """Show how a call would be decided now, and why. Nothing is written.

    ARGS is a JSON object, or name=value pairs. A value that is not valid JSON is a string.
    """
    from mizan.tooling.authoring.arguments import parse_arguments
    from mizan.tooling.authoring.explain import explain as explain_call

    try:
        args = parse_arguments(words)
    except ValueError as error:
        raise click.BadParameter(escape_controls(str(error)), param_hint="ARGS") from None
    file = _open_policy_file(policy_path)
    home_directory = find_home(home, file.path, Path.cwd())
    if home is not None:
        Archive(
            home
        ).store.count_receipts()  # a mistyped directory must not look like an empty store
    explanation = explain_call(file, home_directory, Call(tool, args, **call_fields), facts)
    if not as_json:
        _show_explanation(explanation)
        return
    decision = {
        key: value for key, value in explanation.decision._asdict().items() if key != "stages"
    }
    rules = [rule._asdict() for rule in explanation.rules]
    echo_json(
        decision | {"facts": explanation.facts, "uncertain": explanation.uncertain, "rules": rules}
    )


def _show_explanation(explanation: "Explanation") -> None:
    from mizan.logic.display import render

    decision = explanation.decision
    echo_fields(
        {
            "Decision": decision.action,
            "Rule": decision.rule_id,
            "Reason": decision.full_reason,
            "Facts": ", ".join(
                f"{fact} (from {origin})" for fact, origin in sorted(explanation.facts.items())
            )
            or None,
            "Uncertain": ", ".join(explanation.uncertain) or None,
        }
    )
    click.echo("" if explanation.rules else "\nNo rule names this tool.")
    for rule in explanation.rules:
        label = rule.action or ("counted" if rule.matched else "no match")
        position = f"{rule.file}:{rule.line}" if rule.file else f"line {rule.line}"
        _echo_line(f"{label:10} {rule.id} ({position}): {rule.why}")
        for line in render(rule.proof) if rule.proof else ():
            _echo_line(f"{'':12} {line}")


@policy.command()
@click.argument("paths", metavar="[POLICY] [CASES]...", nargs=-1)
@_policy_option
def test(paths: tuple[str, ...], policy_path: str | None) -> int:
    """Run test cases, each with an empty scratch store.

    CASES defaults to the policy's test file: mizan.test.yaml for mizan.yaml, in the same directory.
    """
    from mizan.tooling.authoring import cases
    from mizan.tooling.authoring.testing import run_test_case

    case_files = [path for path in map(make_absolute, paths) if cases.is_case_file(path)]
    file = _open_policy_file(
        policy_path, *(path for path in paths if make_absolute(path) not in case_files)
    )
    if not (case_files := case_files or cases.find_case_files(file.path)):
        expected = file.path.with_name(file.path.stem + cases.CASE_FILE_SUFFIXES[0])
        raise MizanError(f"there are no cases; write them in {expected}")
    test_cases = [case for path in case_files for case in cases.read_cases(path)]
    enforced, failure_count = file.compile_in_mode("enforce"), 0
    if file.policy.shadow:
        click.echo("The policy is in shadow mode, and is tested as if it were enforced.")
    for case in test_cases:
        if (failure := run_test_case(case, enforced)) is not None:
            failure_count += 1
            _echo_line(f"FAILED {failure}")
    click.echo(
        f"{format_count(len(test_cases), 'case')}: {len(test_cases) - failure_count:,} passed, "
        f"{failure_count:,} failed."
    )
    return int(failure_count > 0)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Suppress the warnings that real calls log, because replayed calls are only simulated."""
    logger = logging.getLogger("mizan")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@policy.command()
@_policy_argument
@_policy_option
@click.option("--show-args", is_flag=True, help="Print the arguments of each changed call.")
@click.option("--json", "as_json", is_flag=True, help="A line for each change, then a summary.")
@home_option
def replay(
    path: str | None, policy_path: str | None, show_args: bool, as_json: bool, home: str | None
) -> None:
    """List the stored calls that a policy would decide differently."""
    from mizan.tooling.authoring.replay import Replay

    file, archive = _open_policy_file(path, policy_path), Archive(home)
    if home is None and not archive.encrypted_store.exists():
        archive = Archive(str(find_home(None, file.path, Path.cwd())))
    replayer = Replay(file.policy, archive.store, archive.encrypted_store.read_payload)
    archive.load_data_key()  # report a missing key once, not once per call
    change_counts: Counter[str] = Counter()
    with _suppress_warnings():
        for change in replayer.iter_changes():
            change_counts[f"{change.old} -> {change.new}"] += 1
            _show_change(change, show_args, as_json)
    if as_json:
        counts = {
            "replayed": replayer.replayed,
            "resumed": replayer.resumed,
            "assumed": replayer.assumed,
        }
        counts["changed"] = change_counts.total()
        echo_json({"summary": counts | {"not_replayed": dict(replayer.skipped)}})
        return
    breakdown = "".join(f"; {count:,} {kind}" for kind, count in sorted(change_counts.items()))
    click.echo(
        f"{format_count(replayer.replayed, 'call')} replayed, "
        f"{change_counts.total():,} changed{breakdown}."
    )
    if replayer.assumed:
        click.echo(f"Taken to succeed: {format_count(replayer.assumed, 'call')} that never ran.")
    if replayer.resumed:
        click.echo(
            f"Passed over: {format_count(replayer.resumed, 'receipt')} for a call already counted."
        )
    for reason, count in replayer.skipped.items():
        click.echo(f"Not replayed: {format_count(count, 'call')} {reason}.")


def _show_change(change: "Change", show_args: bool, as_json: bool) -> None:
    receipt, call, decision = change.receipt, change.recorded.call, change.decision
    if as_json:
        data = {
            "seq": change.seq,
            "receipt_id": receipt["receipt_id"],
            "created_at": receipt["created_at"],
            "run_id": call.run_id,
            "tool": call.tool,
            "old": change.old,
            "old_rule_id": receipt["policy"]["rule_id"],
            "new": change.new,
            "rule_id": decision.rule_id,
            "reason": decision.reason,
        }
        echo_json(data | ({"args": call.args, "detail": decision.detail} if show_args else {}))
        return
    summary = f"{change.old:5} -> {change.new:5}  {call.tool}  {decision.reason}"
    _echo_line(f"{change.seq:>5}  {receipt['receipt_id']}  {summary}")
    if show_args:  # the detail can quote them
        _echo_line(f"{'':7}{encode(call.args).decode()} {decision.detail}".rstrip())


@policy.command()
@click.option("--run", "run_id", metavar="ID", help="Only this run's calls.")
@click.option("--agent", metavar="NAME", help="Only this agent's calls.")
@click.option(
    "--enum", "enums", multiple=True, metavar="NAME", help="List the values of this argument."
)
@click.option("--imported", is_flag=True, help="Include imported transcripts.")
@click.option("--out", metavar="FILE", help="A new file to write. [default: standard output]")
@_policy_argument
@_policy_option
@home_option
def suggest(
    run_id: str | None,
    agent: str | None,
    enums: tuple[str, ...],
    imported: bool,
    out: str | None,
    path: str | None,
    policy_path: str | None,
    home: str | None,
) -> None:
    """Draft a policy that allows the calls that ran, and little else.

    POLICY is the policy that they ran under. It is used only to locate the store.
    """
    from mizan.tooling.authoring.suggest import suggest_policy

    if path or policy_path:
        home = str(find_home(home, _open_policy_file(path, policy_path).path, Path.cwd()))
    archive = Archive(home)
    receipt_filter = Filter(kind="call", run_id=truncate_name(run_id), agent=truncate_name(agent))
    receipts = map(archive.store.parse_document, archive.store.iter_links(receipt_filter))
    archive.load_data_key()  # as in `replay`
    text = suggest_policy(receipts, archive.encrypted_store.read_payload, enums, imported=imported)
    if out is None:
        click.echo(text, nl=False)  # unprintable characters are already escaped
        return
    with Path(out).open("x", encoding="utf-8") as file:
        file.write(text)
    _echo_line(f"Wrote {out}. Read it before you use it.")


@policy.command()
def schema() -> None:
    """Print the JSON Schema of a policy, for an editor."""
    click.echo(
        files("mizan.tooling.authoring").joinpath("policy.schema.json").read_bytes(), nl=False
    )
