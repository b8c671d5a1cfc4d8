"""`mizan check-schema` and `mizan eval`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mizan.cli.tables import echo_json, json_option
from mizan.core.errors import ConstraintError, MizanError
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls, escape_json_controls
from mizan.policy.constraints.declarations import for_provider, read_constraints_by_tool
from mizan.policy.constraints.schemas import Node, strip_constraints
from mizan.policy.constraints.spec import Constraint
from mizan.tooling.authoring.tool_files import (
    get_constraint_warnings,
    iter_constraints,
    iter_tool_schemas,
    read_tools,
)

if TYPE_CHECKING:
    from mizan.tooling.authoring.evaluation import ConstraintLookup, ViolationStats


@click.command()
@click.argument("file")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@click.option("--strip", is_flag=True, help="Print the definitions without x-mtg, for a provider.")
def check_schema(file: str, strict: bool, strip: bool) -> int:
    """Check the x-mtg constraints in tool definitions: OpenAI, Anthropic, Hermes or MCP."""
    tools, constraint_count, error_count, warning_count = read_tools(file), 0, 0, 0
    schemas = list(iter_tool_schemas(tools))

    def echo_message(path: tuple[Any, ...], text: str) -> None:
        location = ".".join(str(step) for step in path if step not in ("", "properties"))
        click.echo(escape_controls(f"{location or 'schema'}: {text}"), err=strip)

    for name, schema in schemas:
        try:
            for path, constraint in iter_constraints(schema):
                constraint_count += 1
                echo_message((name, *path), _format_constraint(constraint))
                for warning in get_constraint_warnings(constraint):
                    warning_count += 1
                    echo_message((name, *path), f"warning: {warning}")
        except ConstraintError as error:
            error_count += 1
            echo_message((name, *error.location), f"error: {error.problem}")
    counts = (
        (len(schemas), "tool"),
        (constraint_count, "constraint"),
        (error_count, "error"),
        (warning_count, "warning"),
    )
    click.echo(", ".join(format_count(*count) for count in counts) + ".", err=strip)
    if not error_count and not (schemas if strip else constraint_count):
        missing = "x-mtg constraint" if schemas else "tool definition"
        raise ConstraintError(f"{file} has no {missing}, so nothing was checked")
    if strip and not error_count:
        is_bare_schema = bool(schemas) and schemas[0][1] is tools
        stripped = strip_constraints(tools) if is_bare_schema else for_provider(tools)
        click.echo(escape_json_controls(_encode_indented_json(stripped)))
    return int(bool(error_count or (strict and warning_count)))


def _encode_indented_json(data: object) -> bytes:
    return json.dumps(data, ensure_ascii=False, indent=2).encode(errors="backslashreplace")


def _format_constraint(constraint: Constraint) -> str:
    values = {field: getattr(constraint, field.name) for field in fields(constraint)}
    explicit = {
        field.name: value
        for field, value in values.items()
        if value != field.default or field.name == "mode"
    }
    formatted = {
        name: ",".join(value) if isinstance(value, tuple) else str(value).lower()
        for name, value in explicit.items()
    }
    return " ".join(f"{name}={value}" for name, value in formatted.items())


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--tools", metavar="FILE", help="Tool definitions with x-mtg.")
@click.option("--policy", metavar="FILE", help="A policy with x-mtg in its rules' args.")
@json_option
def eval(file: Path, tools: str | None, policy: str | None, as_json: bool) -> None:
    """Report violation rates for a JSONL file of recorded calls, by model and dialect.

    With neither --tools nor --policy, an argument that is Arabic in a line's expected_calls must
    be Arabic in its actual_calls.
    """
    from mizan.tooling.authoring.evaluation import evaluate_constraints

    result = evaluate_constraints(file, _load_declarations(tools, policy))
    if not result.total.checked:
        raise MizanError(
            f"{file}: none of its {format_count(result.total.calls, 'call')} is constrained. "
            "Give --tools or --policy with x-mtg for these tools, or expected_calls on each line."
        )
    groups = {"model": result.by_model, "dialect": result.by_dialect}
    if as_json:
        data = {
            f"by_{title}": {name: _serialize_tally(tally) for name, tally in tallies.items()}
            for title, tallies in groups.items()
        }
        output = {"total": _serialize_tally(result.total), **data, "unreadable": result.unreadable}
        echo_json(output)
        return
    width = max(7, *(len(escape_controls(name)) for tallies in groups.values() for name in tallies))
    for title, tallies in groups.items():
        click.echo(f"{title:{width}}   calls  checked  violating    rate  refused")
        for name, tally in sorted(tallies.items()):
            click.echo(_format_row(escape_controls(name).ljust(width), tally))
        click.echo()
    click.echo(_format_row("all".ljust(width), result.total))
    for code, count in sorted(result.total.codes.items(), key=lambda item: (-item[1], item[0])):
        click.echo(f"  {code}: {count}")
    if result.unreadable:
        click.echo(
            f"Left out: {format_count(result.unreadable, 'call')} with unreadable arguments."
        )


def _load_declarations(tools: str | None, policy: str | None) -> "ConstraintLookup | None":
    from mizan.engine.discovery import load_policy

    if tools is None and policy is None:
        return None
    nodes_by_tool = {} if tools is None else read_constraints_by_tool(read_tools(tools))
    compiled = load_policy(None if policy is None else Path(policy))

    def get_declarations(name: str) -> tuple[Node, ...]:
        rule_nodes = (
            node for rule, _ in compiled.get_plan(name).rules for node in rule.constraint_nodes
        )
        return (*nodes_by_tool.get(name.casefold(), ()), *rule_nodes)

    return get_declarations


def _format_row(name: str, tally: "ViolationStats") -> str:
    rate = "" if tally.rate is None else f"{tally.rate:.1%}"
    return (
        f"{name} {tally.calls:7} {tally.checked:8} {tally.violating:10} {rate:>7} {tally.refused:8}"
    )


def _serialize_tally(tally: "ViolationStats") -> dict[str, Any]:
    return vars(tally) | {"rate": tally.rate, "codes": dict(tally.codes)}
