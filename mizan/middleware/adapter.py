"""The interface that an adapter implements for its framework."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from mizan.engine.call import AnswerContext, Call, Caller, Conversation
from mizan.engine.pipeline.attempt import Attempt, classify_error
from mizan.middleware.messages import get_context_texts, get_user_texts
from mizan.receipt.document import Outcome

type ErrorOutcome = Outcome | Literal["paused"]


class Adapter[Context]:
    """Translates one framework for an `Interceptor`. It holds no policy or storage logic.

    `Context` is any object that describes the running conversation, such as the one that the
    framework passes to a tool. Every method has a default, so override only what the framework has.
    """

    scans_calls = True
    """Whether the interceptor scans a call's `description` and first schema for poisoning.

    An adapter that scans descriptors itself sets this to False, and passes the refusal as
    `Call.problem`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & vars(Adapter).keys():
            if inspect.iscoroutinefunction(vars(cls)[name]):
                raise TypeError(f"{cls.__name__}.{name} must be synchronous, got an async function")

    def get_caller(self, context: Context) -> Caller:
        """Return the agent, model, conversation id, user and receipt list of `context`.

        Without a `run_id`, calls that read or set run state need an enclosing `guard.run`.
        """
        return Caller()

    def save_run_id(self, context: Context, run_id: str) -> None:
        """Store the resolved `run_id` in state that the framework restores on resume."""

    def get_option_context(self, context: Context) -> object:
        """Return the argument for the application's `run_id=` and `user=` functions."""
        return context

    def get_messages(self, context: Context) -> Sequence[Any]:
        """Return the conversation, oldest first. A message has a `role` and a `content`."""
        return ()

    def get_conversation(self, context: Context) -> Conversation:
        """Return what a constraint's refusal can quote. The default reads `get_messages`."""
        return Conversation(get_user_texts(self.get_messages(context)))

    def get_answer_context(self, context: Context) -> AnswerContext:
        """Return what an answer may rely on besides receipts. The default reads `get_messages`."""
        messages = self.get_messages(context)
        return AnswerContext(get_user_texts(messages), get_context_texts(messages))

    def has_untracked_history(self, context: Context) -> bool:
        """Return whether the run id is new although the conversation has earlier turns.

        The facts of those turns are unknown, so calls that depend on facts are refused.
        """
        return False

    def get_sibling_tools(self, context: Context, call: Call) -> Collection[str]:
        """Return the tool names of the other calls in the same model response as `call`."""
        return ()

    def get_result_content(self, context: Context, result: Any) -> object:
        """Return the value to record and check, if the framework wraps it in `result`."""
        return result

    def classify_result(self, context: Context, result: Any) -> Outcome:
        """Return "error" for the framework's own failure objects, which must grant no fact."""
        return "ok"

    def classify_error(self, context: Context, error: BaseException) -> ErrorOutcome:
        """Return the outcome of a tool that raised `error`.

        Use "unknown" if the tool may still take effect, and "paused" if it runs again on resume.
        """
        return classify_error(error)

    def render_refusal(self, context: Context, attempt: Attempt) -> Any:
        """Return what the framework gets in place of a refused call's or a withheld result."""
        return attempt.message


class StaticContext(NamedTuple):
    caller: Caller
    answer_context: AnswerContext = AnswerContext()


class StaticAdapter(Adapter[StaticContext]):
    """For hosts and servers, whose events and requests already name the caller."""

    scans_calls = False

    def get_caller(self, context: StaticContext) -> Caller:
        return context.caller

    def get_answer_context(self, context: StaticContext) -> AnswerContext:
        return context.answer_context
