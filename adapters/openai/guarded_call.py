"""The state of one tool call, from its decision to its receipt."""

from collections.abc import Callable, Mapping
from typing import Any

from agents import RunContextWrapper

from mizan.core.decision import Decision
from mizan.core.errors import Refused
from mizan.engine.call import Call
from mizan.engine.state.evaluation import Replay
from mizan.middleware.attempt_group import AttemptGroup, GuardCalls
from mizan.receipt.document import Outcome

from .run_metadata import RunMetadata
from .stack import AgentGuardStack


class GuardedCall:
    """One call. A refusal is raised as an exception, to pass through the SDK's invoker layers.

    `raw_arguments` is what the model sent. It identifies a call that a resume can repeat.
    """

    def __init__(
        self,
        stack: AgentGuardStack,
        context: RunContextWrapper[Any],
        tool: str,
        call_id: str | None = None,
        aliases: tuple[str, ...] = (),
        raw_arguments: object = None,
        schema: object = None,
        description: str | None = None,
    ) -> None:
        self.context, self._interceptor = context, stack.interceptor
        self._tool, self._call_id, self._aliases = tool, call_id, aliases
        self._raw_arguments, self._schema, self._description = raw_arguments, schema, description
        self.attempts = AttemptGroup()
        self.refusal: Refused | None = None
        self.replay: Replay | None = None
        """Set together with `refusal` if the call already ran in an earlier resume."""
        self.is_evaluated = False

    def build_call(
        self, args: Mapping[str, Any], function: object = None, problem: Decision | None = None
    ) -> Call:
        call = Call(
            self._tool,
            args,
            self._call_id,
            aliases=self._aliases,
            function=function,
            problem=problem,
            schemas=(self._schema,),
            description=self._description,
        )
        if self._raw_arguments is not None:
            call.slot = RunMetadata(self.context).get_slot(
                self._tool, self._call_id, self._raw_arguments
            )
        return call

    def build_guard_calls(
        self, args: Mapping[str, Any], function: object = None, problem: Decision | None = None
    ) -> GuardCalls:
        return self._interceptor.build_calls(self.context, self.build_call(args, function, problem))

    def admit(
        self, args: Mapping[str, Any], function: object = None, problem: Decision | None = None
    ) -> None:
        """Unless every guard allows the call, set `refusal` to Blocked or Held, and raise it."""
        self.is_evaluated, call = True, self.build_call(args, function, problem)
        self._raise_if_refused(self._interceptor.begin_call(self.context, call))

    async def aadmit(
        self, args: Mapping[str, Any], function: object = None, problem: Decision | None = None
    ) -> None:
        self.is_evaluated, call = True, self.build_call(args, function, problem)
        self._raise_if_refused(await self._interceptor.abegin_call(self.context, call))

    def _raise_if_refused(self, attempts: AttemptGroup) -> None:
        self.attempts = attempts
        if (refused := attempts.refused) is not None:
            self.refusal, self.replay = refused.build_error(), refused.replay
            raise self.refusal

    @property
    def has_replayed_result(self) -> bool:
        """Whether `model_message` is the tool's result from an earlier resume."""
        return self.replay is not None and self.replay.has_result and self.replay.outcome == "ok"

    @property
    def model_message(self) -> Any:
        """The output for the model if the call was not admitted."""
        return self.replay.result if self.replay and self.has_replayed_result else str(self.refusal)

    def execute(self, execute: Callable[[], Any]) -> Any:
        return self._interceptor.execute_call(self.context, self.attempts, execute)

    async def aexecute(self, execute: Callable[[], Any]) -> Any:
        return await self._interceptor.aexecute_call(self.context, self.attempts, execute)

    async def afinish(self, result: object, outcome: Outcome = "ok") -> None:
        await self.attempts.run_finalizer(self.attempts.finish, result, outcome)

    async def afail(self, error: BaseException, outcome: Outcome | None = None) -> None:
        await self.attempts.run_finalizer(self.attempts.fail, error, outcome)

    def filter_result(self, result: Any) -> Any:
        """Return `result`, or the refusal message if a guard withheld it."""
        return result if (withheld := self.attempts.withheld) is None else withheld.message
