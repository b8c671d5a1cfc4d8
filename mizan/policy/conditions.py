"""Compiles and evaluates a rule's CEL expressions."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from mizan.core.catalog import conditions as messages
from mizan.core.catalog.policy import ARGUMENT_MISSING
from mizan.core.formatting import suggest_spelling
from mizan.core.values import get_fields
from mizan.policy import operators
from mizan.policy.arguments import BadArgument, read_argument
from mizan.policy.cel_tree import Node
from mizan.policy.identifiers import encode_exact_form, encode_folded_forms
from mizan.policy.source import describe_invisible_character

if TYPE_CHECKING:
    from mizan.policy.condition_diagnostics import FailureDiagnoser

_CLAIM_STATS_VARIABLES = dict.fromkeys(
    ("verified_claims", "false_claims", "verified_streak"), cel.Type.INT
)
_CLAIM_STATS_VARIABLES["trust"] = cel.Type.DOUBLE
_VARIABLES = {
    "args": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    "tool": cel.Type.STRING,
    "agent": cel.Type.DYN,
    "user": cel.Type.DYN,
    "facts": cel.Type.List(cel.Type.STRING),
    "context": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    "vars": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    "now": cel.Type.TIMESTAMP,
    **_CLAIM_STATS_VARIABLES,
}
_FUNCTIONS = (
    "has size matches contains startsWith endsWith exists exists_one all filter map int double "
    "string type timestamp duration lowerAscii upperAscii trim split join replace true false null"
)
_POST_CALL_VARIABLES = _VARIABLES | {"result": cel.Type.DYN, "has_directives": cel.Type.BOOL}
_CHECKER = cel.NewEnv(variables=_POST_CALL_VARIABLES, extensions=[ext_strings.ExtStrings()])


@cache
def _create_runtime(*loop_variables: str) -> cel.Env:
    return cel.NewEnv(
        variables=_POST_CALL_VARIABLES | dict.fromkeys(loop_variables, cel.Type.DYN),
        extensions=[ext_strings.ExtStrings()],
        functions=operators.DECLARATIONS,
    )


_RUNTIME = _create_runtime()

_NUMBER_TYPES = (cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)
_COMPILER_ERROR = re.compile(r"ERROR: <input>:\S+ (.*)")
_MIXED_NUMBERS = re.compile(r"for '_[-+*/<>=!]+_' applied to '\((u?int|double), (u?int|double)\)'")
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)")
_NON_ASCII_HINT = "Outside plain quotes it takes only ASCII: write args['اسم'], and digits 0-9."
_LITERAL_PROBES = {
    "matches": "''.matches(tool)",
    "timestamp": "timestamp(tool)",
    "duration": "duration(tool)",
}
_TIME_ZONE_PROBE = "timestamp(0).getHours(tool)"
_TIME_ZONE_HINT = (
    "Use a name such as 'Asia/Riyadh' or an offset such as '+03:00'. Names need tzdata."
)

type Constants = Mapping[str, Any]
"""The policy's `vars`."""


class _EvaluationError(BadArgument):
    """Builds its message on demand, because `grants` and `failed_when` discard it."""

    def __init__(self, describe: Callable[[], str]) -> None:
        super().__init__("")
        self._describe = describe

    def __str__(self) -> str:
        return self._describe()


class _MemberUsage:
    """The members of `variable` that an expression uses. CEL would convert unused ones too."""

    def __init__(self, variable: str, root: Node) -> None:
        self.read: dict[str, None] = {}
        self.tested: set[str] = set()
        self.reads_all = False
        self._variable = variable
        self._collect_members(root)
        self._nested_tested = {
            node.member
            for node in root.walk()
            if node.is_presence_test and node.operands[0].identifier != variable
        }

    def _collect_members(self, node: Node) -> None:
        operands, variable = node.operands, self._variable
        if node.member is not None and operands[0].identifier == variable:
            if node.is_presence_test:
                self.tested.add(node.member)
            else:
                self.read[node.member] = None
        elif node.function == "@in" and operands[1].identifier == variable and operands[0].string:
            self.tested.add(operands[0].string)
        else:
            self.reads_all |= node.identifier == variable
            for operand in operands:
                self._collect_members(operand)

    def select_members(self, values: Mapping[str, Any], prefix: str = "") -> Any:
        if self.reads_all:
            # A key can come from the model, so the signed refusal does not name it.
            selected = read_argument(f"{self._variable}[*]", values)
        else:
            selected = {
                name: read_argument(prefix + name, values[name])
                for name in self.read
                if name in values
            }
        if self._nested_tested:
            selected = {name: self._drop_tested_nulls(value) for name, value in selected.items()}
        for name in self.tested:
            # An omitted optional argument arrives as its default, None.
            if values.get(name) is None:
                selected.pop(name, None)
            else:
                selected.setdefault(name, True)
        return selected

    def _drop_tested_nulls(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._drop_tested_nulls, value))
        if not isinstance(value, dict):
            return value
        keys = (key for key in value if value[key] is not None or key not in self._nested_tested)
        return {key: self._drop_tested_nulls(value[key]) for key in keys}


class _Expression:
    """The constructor raises ValueError unless `text` is an expression of one of `types`."""

    def __init__(
        self, text: str, constants: Constants, types: Sequence[cel.Type], expected: str, after: bool
    ) -> None:
        _check_expression(text, types, expected)
        self.text = text
        serialized = bytearray(_CHECKER.compile(text, disable_check=True).serialize())
        root = Node.parse_root(serialized)
        identifiers = {node.identifier for node in root.walk()}
        _check_members(root, constants)
        self._constants = _select_constants(root, constants) if "vars" in identifiers else None
        identifiers.discard("vars")
        self._context = _MemberUsage("context", root) if "context" in identifiers else None
        self.variables = frozenset(name for name in _POST_CALL_VARIABLES if name in identifiers)
        self.reads_result = "result" in identifiers
        self.reads_directives = "has_directives" in identifiers
        if (self.reads_result or self.reads_directives) and not after:
            raise ValueError("`result` is known only after the call, in `grants` and `failed_when`")
        self.reads_agent = "agent" in identifiers
        self.reads_claim_stats = not identifiers.isdisjoint(_CLAIM_STATS_VARIABLES)
        if self.reads_claim_stats and after:
            raise ValueError("a fact lasts, and an agent's trust changes: read it in `when`")
        self._args, self._result = _MemberUsage("args", root), _MemberUsage("result", root)
        facts = _MemberUsage("facts", root)
        self.facts = None if facts.reads_all else frozenset(facts.tested)
        """The facts that it tests, or None if it reads the whole list."""
        self._context_names = [
            name
            for name in _POST_CALL_VARIABLES
            if name not in ("args", "result", "context", "now") and name in identifiers
        ]
        has_now = "now" in identifiers and all(node.loop_variable != "now" for node in root.walk())
        for node in root.walk():
            _check_literal(node)
            operators.make_strict(node, has_now=has_now)
        self._serialized = bytes(serialized)
        self._program = _RUNTIME.deserialize(self._serialized)
        self._diagnoser: FailureDiagnoser | None = None

    @property
    def context_keys(self) -> frozenset[str] | None:
        """The keys of `context` that it reads, or None if it reads the whole mapping."""
        if (usage := self._context) is None:
            return frozenset()
        return None if usage.reads_all else frozenset((*usage.read, *usage.tested))

    def _evaluate(self, args: Mapping[str, Any], context: Mapping[str, Any], *types: type) -> Any:
        """`context` has every variable but `args`."""
        selected = self._args.select_members(args)
        data = {"args": selected}
        for name in self._context_names:
            data[name] = read_argument(name, context[name])
        if self._constants is not None:
            data["vars"] = self._constants
        if self._context is not None:
            data["context"] = self._context.select_members(context["context"], "context.")
        if "now" in self.variables:
            data["now"] = context["now"]
        if self.reads_result:
            result = context["result"]
            fields = get_fields(result)
            data["result"] = (
                self._result.select_members(fields) if fields else read_argument("result", result)
            )
        try:
            value = self._program.eval(data=data)
        except RuntimeError:
            raise BadArgument(self._append_types(messages.LIMIT_EXCEEDED, selected)) from None
        # CEL returns an error as a value. Its text can quote the call, so it is never used.
        output = value.value()
        if type(output) in types and (type(output) is not str or value.type() == cel.Type.STRING):
            return output
        raise _EvaluationError(partial(self._describe_failure, args, data, types[0]))

    def _describe_failure(
        self, args: Mapping[str, Any], data: dict[str, Any], expected_type: type
    ) -> str:
        if self._diagnoser is None:
            from mizan.policy.condition_diagnostics import FailureDiagnoser

            self._diagnoser = FailureDiagnoser(self._serialized, _create_runtime)
        problem = self._diagnoser.describe_failure(data, expected_type)
        present = args.keys() | self._args.tested
        missing = [name for name in self._args.read if name not in present]
        if problem in (None, *(ARGUMENT_MISSING.format(name=name) for name in missing)) and missing:
            problem = ARGUMENT_MISSING.format(name=missing.pop())
            for name in reversed(missing):
                problem = messages.ALSO_MISSING.format(name=name, remaining=problem)
        return problem or self._append_types(messages.EVALUATION_FAILED, data["args"])

    def _append_types(self, problem: str, selected: Mapping[str, Any]) -> str:
        from mizan.policy.condition_diagnostics import describe_type

        for name in self._args.read:
            actual = describe_type(selected.get(name))
            problem = messages.WITH_ARGUMENT_TYPE.format(problem=problem, name=name, actual=actual)
        return problem


class Condition(_Expression):
    def __init__(self, text: str, constants: Constants, after: bool = False) -> None:
        """If `after` is true, the condition may read the call's result."""
        super().__init__(text, constants, [cel.Type.BOOL], "true or false", after)

    def evaluate(self, args: Mapping[str, Any], context: Mapping[str, Any]) -> bool:
        return bool(self._evaluate(args, context, bool))


class Amount(_Expression):
    """An expression for the amount that a call adds to a limit's sum."""

    def __init__(self, text: str, constants: Constants) -> None:
        super().__init__(text, constants, _NUMBER_TYPES, "a number", False)

    def evaluate(self, args: Mapping[str, Any], context: Mapping[str, Any]) -> Decimal:
        # Convert through `repr`, so that 0.1 and 0.2 add up to 0.3.
        amount = Decimal(repr(self._evaluate(args, context, int, float)))
        if not amount.is_finite() or amount < 0:
            raise BadArgument(messages.INVALID_AMOUNT.format(expression=self.text))
        return amount


class LimitSubject(_Expression):
    """An expression for `per`. Calls for which it has the same value share the limit."""

    def __init__(self, text: str, constants: Constants) -> None:
        types = (cel.Type.STRING, *_NUMBER_TYPES)
        super().__init__(text, constants, types, "a string or a number", False)

    def evaluate(self, args: Mapping[str, Any], context: Mapping[str, Any]) -> tuple[bytes, ...]:
        """Return the forms of the value, each of which is charged."""
        value = {"per": self._evaluate(args, context, str, int, float)}
        # The model chooses the arguments, and another spelling must not get a new allowance.
        is_from_model = "args" in self.variables
        return encode_folded_forms(value) if is_from_model else (encode_exact_form(value),)


def _check_members(root: Node, constants: Constants) -> None:
    """Reject a member that can never exist, which would block every call."""
    nodes = root.walk()
    loop_variables = {node.loop_variable for node in nodes}
    for node in nodes:
        if (member := node.member) is None or node.operands[0].identifier in loop_variables - {
            None
        }:
            continue
        if (owner := node.operands[0].identifier) in ("user", "agent"):
            raise ValueError(
                f"`{owner}` is a string, and has no field {member!r}. "
                f"Write context.{member}, and pass it in `context=`"
            )
        if "vars" not in loop_variables and not node.is_presence_test:
            _resolve_constant(node, constants)


def _resolve_constant(node: Node, constants: Constants) -> tuple[str, object] | None:
    """Return the path and value of `node`, if it is `vars` or a literal member of it."""
    if node.identifier == "vars":
        return "vars", constants
    parent = node.member and _resolve_constant(node.operands[0], constants)
    if not parent or not isinstance(members := parent[1], Mapping):
        return None
    if node.member not in members:
        hint = suggest_spelling(node.member, members) if members else "Define it under `vars`."
        raise ValueError(f"unknown variable {parent[0]}.{node.member}. {hint}")
    return f"{parent[0]}.{node.member}", members[node.member]


def _select_constants(root: Node, constants: Constants) -> Any:
    try:
        return _MemberUsage("vars", root).select_members(constants, "vars.")
    except BadArgument as problem:
        raise ValueError(str(problem)) from None


def _check_expression(text: str, types: Sequence[cel.Type], expected: str) -> None:
    try:
        result = _CHECKER.compile(text).return_type()
    except RuntimeError as error:
        for message in _COMPILER_ERROR.findall(str(error)) or [str(error)]:
            if undeclared := _UNDECLARED.search(message):
                name, known = undeclared[1], [*_POST_CALL_VARIABLES, *_FUNCTIONS.split()]
                hint = suggest_spelling(name, known)
                if hint.startswith("Use"):
                    hint = f"Write args.{name} for an argument, or '{name}' for text."
                raise ValueError(f"unknown name {name!r}. {hint}") from None
            if not _MIXED_NUMBERS.search(message):
                hint = "" if text.isascii() else _NON_ASCII_HINT
                problem = f"not valid CEL: {message}. {describe_invisible_character(text) or hint}"
                raise ValueError(problem.strip()) from None
    else:
        if result not in (*types, cel.Type.DYN):
            raise ValueError(f"must be {expected}, but gives {result.name().lower()}")


def _check_literal(node: Node) -> None:
    """Reject an invalid pattern, time or time zone, which CEL parses only on evaluation."""
    has_time_zone = (node.function or "").startswith("get") and len(node.operands) == 2
    if has_time_zone and (zone := node.operands[1].string) is not None:
        output = _CHECKER.compile(_TIME_ZONE_PROBE).eval(data={"tool": zone})
        if output.type() == cel.Type.ERROR:
            raise ValueError(f"unknown time zone {zone!r}. {_TIME_ZONE_HINT}")
    if node.function in _LITERAL_PROBES and (literal := node.operands[-1].string) is not None:
        output = _CHECKER.compile(_LITERAL_PROBES[node.function]).eval(data={"tool": literal})
        if output.type() == cel.Type.ERROR:
            raise ValueError(f"{node.function}({literal!r}): {output.value().split(': ', 1)[-1]}")
