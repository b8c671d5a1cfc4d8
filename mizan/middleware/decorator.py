"""`@receipt_tool`: the guard for a plain function or method."""

from collections.abc import Callable
from functools import cached_property
from inspect import Parameter
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast, overload

from mizan.chain.sinks import Sink
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.engine.pipeline import marker
from mizan.engine.pipeline.attempt import (
    Attempt,
    find_expected_attempts,
    get_running_attempt,
    take_expected_attempt,
)
from mizan.middleware.adapter import Adapter
from mizan.middleware.approval_wait import await_approval, check_wait, wait_for_approval
from mizan.middleware.default_guard import default_guards_lock, resolve_guard
from mizan.middleware.signatures import Binder
from mizan.middleware.stack import GuardBinding
from mizan.middleware.wrappers import Function, Invocation, wrap_function
from mizan.policy.constraints.declarations import read_constraints, read_constraints_at_definition
from mizan.receipt.document import Document
from mizan.signing import Signer, choose_signer


class Options(TypedDict, total=False):
    guard: Guard | None
    secret: str | None
    key_id: str | None
    signer: Signer | None
    sink: Sink | None
    redact: bool
    agent_id: str | None
    model: str | None
    run_id: str | None
    tool_name: str | None
    wait: float | None


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    _resolve_signer(options)
    check_wait(options.get("wait"))


def create_binding(options: Options, start_directory: Path | None = None) -> GuardBinding:
    guard = resolve_guard(options.get("guard"), start_directory)
    signer, sink = _resolve_signer(options), options.get("sink")
    return GuardBinding(
        guard if signer is None and sink is None else guard._with_recorder(signer, sink),
        run_id=options.get("run_id"),
        wait=options.get("wait"),
        agent=options.get("agent_id"),
        model=options.get("model"),
        tool_name=options.get("tool_name"),
        redact=options.get("redact", True),
    )


def _resolve_signer(options: Options) -> Signer | None:
    return choose_signer(options.get("signer"), options.get("secret"), options.get("key_id"))


class Decorator(Adapter[Invocation]):
    """Guards a function, and gives it `.last_receipt`. docs/python.md lists the options.

    A framework's subclass says which parameters are injected, and how a refusal is returned.
    """

    def is_injected(self, parameter: Parameter, type_names: frozenset[str]) -> bool:
        return False

    def render_refusal(self, context: Invocation, attempt: Attempt) -> Any:
        raise attempt.build_error()

    def describe_call(self, call: Call, binding: GuardBinding, invocation: Invocation) -> None:
        """Set the fields of `call` that the framework supplies, if a framework made the call."""

    @overload
    def __call__[F: Function](self, function: F, /, **options: Unpack[Options]) -> F: ...

    @overload
    def __call__[F: Function](self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...

    def __call__[F: Function](
        self, function: F | None = None, /, **options: Unpack[Options]
    ) -> Any:
        check_options(options)
        if function is None:
            return lambda function: self(function, **options)
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self(function.__func__, **options))
        if not callable(function) or isinstance(function, type) or _is_framework_tool(function):
            raise TypeError(
                "receipt_tool takes a function: put it under the framework's own tool decorator, "
                "and give its options by name"
            )
        return cast(F, _DecoratedFunction(self, function, options).guarded)


def _is_framework_tool(function: object) -> bool:
    return hasattr(function, "args_schema") or hasattr(function, "params_json_schema")


class _LastReceipt(list[Document]):
    """Stands in for a list of receipts, and keeps only the newest, on the function."""

    def __init__(self, function: Any) -> None:
        self._function = function
        function.last_receipt = None

    def append(self, receipt: Document) -> None:
        self._function.last_receipt = receipt


class _DecoratedFunction:
    def __init__(self, decorator: Decorator, function: Function, options: Options) -> None:
        self.adapter, self._function, self._options = decorator, function, options
        self._bind_arguments = Binder(function, decorator.is_injected).bind
        self._constraints_at_definition = read_constraints_at_definition(function)
        self._start_directory = Path.cwd()
        self._binding: GuardBinding | None = None
        unwrapped = getattr(function, "func", function)
        tool = options.get("tool_name") or getattr(unwrapped, "__name__", type(function).__name__)
        self._marker = marker.ToolMarker(tool, lambda: self._get_binding().guard.pipeline)
        if options.get("guard") is not None:
            self._get_binding()  # an invalid option fails now, not at the first call
        self.guarded = wrap_function(function, self)
        setattr(self.guarded, marker.ATTRIBUTE, self._marker)
        self._last_receipt = _LastReceipt(self.guarded)

    @cached_property
    def _constraints(self) -> tuple[object, ...]:
        declared = self._constraints_at_definition, read_constraints(self._function)
        return tuple(filter(None, declared))

    def _get_binding(self) -> GuardBinding:
        if self._binding is None:
            with default_guards_lock:
                self._binding = self._binding or create_binding(
                    self._options, self._start_directory
                )
        return self._binding

    def begin_call(self, invocation: Invocation) -> Attempt | None:
        if (call := self._build_call(invocation)) is None:
            return None
        guard, timeout = (binding := self._get_binding()).guard, binding.wait
        attempt = self._track_receipt(_take_client_attempt(guard, call) or guard.begin(call))
        if timeout:
            attempt = self._track_receipt(wait_for_approval(guard, attempt, timeout))
        return attempt

    async def abegin_call(self, invocation: Invocation) -> Attempt | None:
        if (call := self._build_call(invocation)) is None:
            return None
        guard, timeout = (binding := self._get_binding()).guard, binding.wait
        attempt = self._track_receipt(_take_client_attempt(guard, call) or await guard.abegin(call))
        if timeout:
            attempt = self._track_receipt(await await_approval(guard, attempt, timeout))
        return attempt

    def _track_receipt(self, attempt: Attempt) -> Attempt:
        attempt.add_receipt_list(self._last_receipt)
        return attempt

    def _build_call(self, invocation: Invocation) -> Call | None:
        _, args, kwargs = invocation
        arguments, outer = self._bind_arguments(args, kwargs), get_running_attempt()
        if outer is not None and outer.claim_decorated_call(self._marker, kwargs | arguments):
            outer.add_receipt_list(self._last_receipt)
            return None
        binding = self._get_binding()
        call = Call(
            self._marker.tool,
            arguments,
            agent=binding.agent,
            model=binding.model,
            run_id=self._options.get("run_id"),
            redact=binding.redact,
            schemas=self._constraints,
            description=self._function.__doc__,
            is_decorated=True,
        )
        self.adapter.describe_call(call, binding, invocation)
        return call


def _take_client_attempt(guard: Guard, call: Call) -> Attempt | None:
    """Return the attempt in which a guarded client has already decided `call`, if there is one."""
    for attempt in find_expected_attempts(guard.rules, call):
        # The client's attempt is superseded if the function has more arguments. Keep its caller.
        call.run_id = call.run_id or attempt.identity.run_id
        call.user = call.user or attempt.identity.user
        call.context = call.context or attempt.identity.context
        return take_expected_attempt(guard.rules, call)
    return None


receipt_tool = Decorator()
