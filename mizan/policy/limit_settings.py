"""Reads a limit: a rule's `limit`, or an entry of the policy's `limits`."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, get_args

from mizan.core.errors import PolicyError
from mizan.policy.fields import FieldReader
from mizan.policy.result import Per
from mizan.policy.rules import Limit
from mizan.policy.source import Location

if TYPE_CHECKING:
    from mizan.policy.conditions import LimitSubject

type ExpressionCompiler = Callable[[type[Any], object, Location], Any]

LIMIT_KEYS = ("calls", "sum", "max", "per", "window", "on_exceeded")


def read_limit(
    fields: FieldReader,
    limit: Mapping[str, Any],
    location: Location,
    compile_expression: ExpressionCompiler,
) -> Limit:
    per = _read_per(fields, limit.get("per", "run"), (*location, "per"), compile_expression)
    window = None
    if "window" in limit:
        window = fields.read_seconds(limit["window"], (*location, "window"))
    action = fields.read_choice(
        limit.get("on_exceeded", "block"), (*location, "on_exceeded"), ("block", "hold")
    )
    measure_keys = limit.keys() & {"calls", "sum", "max"}
    if measure_keys == {"calls"}:
        maximum = Decimal(fields.read_count(limit["calls"], (*location, "calls"), 0))
        return Limit(None, maximum, per, window, action)
    if measure_keys != {"sum", "max"}:
        actual = " and ".join(f"`{key}`" for key in sorted(measure_keys)) or "neither"
        raise fields.build_error(
            location, f"takes either `calls`, or `sum` and `max`; got {actual}"
        )
    from mizan.policy.conditions import Amount

    amount = compile_expression(Amount, limit["sum"], (*location, "sum"))
    return Limit(amount, fields.read_number(limit["max"], (*location, "max")), per, window, action)


def _read_per(
    fields: FieldReader, value: object, location: Location, compile_expression: ExpressionCompiler
) -> "Per | LimitSubject":
    # Any single word but `tool` is a scope's name, so that a misspelled one gets a suggestion.
    if not isinstance(value, str) or (value.strip().isidentifier() and value.strip() != "tool"):
        try:
            scope: Per = fields.read_choice(value, location, get_args(Per))
        except PolicyError as error:
            hint = "An expression such as context.tenant or args.order_id is also valid."
            raise PolicyError(f"{error} {hint}") from None
        return scope
    from mizan.policy.conditions import LimitSubject

    subject: LimitSubject = compile_expression(LimitSubject, value, location)
    return subject
