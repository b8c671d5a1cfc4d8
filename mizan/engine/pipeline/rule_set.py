"""The immutable inputs of a decision: the policy, checks and tool definitions."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mizan.core.decision import Decision
from mizan.engine.call import Call
from mizan.engine.pipeline.result_checks import ResultCheck
from mizan.policy.checks.context import ProtectedPaths
from mizan.policy.checks.inspection import is_inspected
from mizan.policy.constraints.declarations import read_constraints_by_tool
from mizan.policy.policy import Policy

type Check = Callable[[Call], Decision | None]
"""Can make a decision stricter, and never less strict."""


@dataclass
class ExtensionChecks:
    """The checks that the policy's extensions supply."""

    checks: list[Check] = field(default_factory=list)
    result_checks: list[ResultCheck] = field(default_factory=list)


@dataclass(frozen=True)
class RuleSet:
    """Two rule sets are equal if they give the same decisions and keep state in the same store."""

    key: tuple[object, ...]
    policy: Policy = field(compare=False)
    protected: ProtectedPaths = field(compare=False)
    checks: tuple[Check, ...] = field(compare=False)
    result_checks: tuple[ResultCheck, ...] = field(compare=False)
    application_checks: tuple[object, ...] = field(compare=False)
    """The checks that were given to `Guard`. Those of extensions follow from the policy."""
    constraints: Mapping[str, tuple[object, ...]] = field(compare=False)
    """From the guard's tool definitions, by tool name in lower case."""

    @classmethod
    def build(
        cls,
        policy: Policy,
        store_location: object,
        protected: ProtectedPaths,
        *,
        checks: Iterable[Check],
        result_checks: Iterable[ResultCheck],
        extensions: ExtensionChecks,
        tools: Any,
    ) -> Self:
        """Raises TypeError if a check is not a synchronous function."""
        checks, result_checks = tuple(checks), tuple(result_checks)
        for check in (*checks, *result_checks, *extensions.checks, *extensions.result_checks):
            if not callable(check) or inspect.iscoroutinefunction(check):
                raise TypeError(f"a check must be a plain function, got {check!r}")
        application_checks = (*checks, None, *result_checks) if checks or result_checks else ()
        constraints = read_constraints_by_tool(tools)
        return cls(
            (store_location, policy.digest, *map(id, application_checks), *constraints.items()),
            policy,
            protected,
            (*checks, *extensions.checks),
            (*result_checks, *extensions.result_checks),
            application_checks,
            constraints,
        )

    @property
    def reads_facts(self) -> bool:
        """Whether a call's `siblings` and `has_untracked_history` can affect a decision."""
        return self.policy.global_plan.reads_facts

    @property
    def checks_results(self) -> bool:
        return bool(self.result_checks)

    @property
    def is_shadow(self) -> bool:
        return self.policy.shadow

    def can_hold(self, *names: str, arguments: Iterable[str] = ()) -> bool:
        """Return whether a call may be held, for the tool with these `names` or else for any tool.

        A credential can occur in any call, so a call may be held even if this is false.
        """
        plan = self.policy.get_plan(*names) if names else self.policy.global_plan
        has_builtin_check = any(is_inspected(name, *arguments) for name in names)
        return plan.can_hold or (bool(self.checks or has_builtin_check) and not self.is_shadow)

    def get_constraints(self, call: Call) -> tuple[object, ...]:
        names = (str(name).casefold() for name in (call.tool, *call.aliases))
        return tuple(node for name in names for node in self.constraints.get(name, ()))
