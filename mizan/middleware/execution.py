"""Runs an admitted call, records its outcome, and replaces a result that a check withholds."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from mizan.core.decision import build_error_decision
from mizan.core.generators import adrive_generator, drive_generator
from mizan.core.threads import run_in_thread_shielded
from mizan.engine.pipeline.attempt import can_await, describe_error
from mizan.middleware.adapter import Adapter, ErrorOutcome
from mizan.middleware.streams import OpenAttempt, StreamRecorder
from mizan.receipt.document import Outcome

logger = logging.getLogger("mizan")

_DEFERRED_TYPES = (CoroutineType, GeneratorType, AsyncGeneratorType)


def execute_call[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, execute: Callable[[], Any]
) -> Any:
    with attempt:
        try:
            result = execute()
        except BaseException as error:
            fail_call(adapter, context, attempt, error)
            raise
    return finish_call(adapter, context, attempt, result)


async def aexecute_call[Context](
    adapter: Adapter[Context],
    context: Context,
    attempt: OpenAttempt,
    execute: Callable[[], Any],
    *,
    can_defer: bool = False,
) -> Any:
    """`can_defer` is for a framework that awaits a sync tool, and returns its generator as is."""
    with attempt:
        try:
            if inspect.isawaitable(result := execute()):
                result = await result
        except BaseException as error:
            await afail_call(adapter, context, attempt, error)
            raise
    return await afinish_call(adapter, context, attempt, result, can_defer=can_defer)


def finish_call[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, result: Any
) -> Any:
    """Record `result`, and return what the framework gets in its place."""
    content, outcome = _translate_result(adapter, context, attempt, result)
    if (deferred := is_deferred(result)) and outcome == "ok":
        return _track_deferred_result(adapter, context, attempt, result)
    attempt.finish(content, outcome, is_returned=not deferred)
    return _replace_if_withheld(adapter, context, attempt, result)


async def afinish_call[Context](
    adapter: Adapter[Context],
    context: Context,
    attempt: OpenAttempt,
    result: Any,
    *,
    can_defer: bool = True,
) -> Any:
    # The adapter runs on the event loop, since a future and its callbacks belong to the loop.
    content, outcome = _translate_result(adapter, context, attempt, result)
    if (deferred := is_deferred(result)) and outcome == "ok" and can_defer:
        return _track_deferred_result(adapter, context, attempt, result)
    finish = partial(attempt.finish, content, outcome, is_returned=not deferred)
    await run_in_thread_shielded(attempt.has_blocking_io, finish)
    return _replace_if_withheld(adapter, context, attempt, result)


def _translate_result[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, result: Any
) -> tuple[object, Outcome]:
    """The tool has run, so an exception now would make the agent repeat the call."""
    try:
        content = adapter.get_result_content(context, result)
    except Exception as error:
        logger.exception("%s could not read a result", type(adapter).__name__)
        # The checks cannot see inside the framework's wrapper, so the result is not passed on.
        attempt.withhold_result(build_error_decision("check the result", error))
        return result, "unknown"
    try:
        return content, adapter.classify_result(context, result)
    except Exception:
        logger.exception("%s could not classify a result", type(adapter).__name__)
        return content, "unknown"


def classify_error[Context](
    adapter: Adapter[Context], context: Context, error: BaseException
) -> ErrorOutcome:
    try:
        return adapter.classify_error(context, error)
    except Exception:
        logger.exception("%s could not classify an error", type(adapter).__name__)
        return "unknown"


def fail_call[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, error: BaseException
) -> None:
    if (outcome := classify_error(adapter, context, error)) == "paused":
        attempt.pause(describe_error(error))
    else:
        attempt.fail(error, outcome)


async def afail_call[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, error: BaseException
) -> None:
    is_blocking = attempt.has_blocking_io and can_await(error)
    await run_in_thread_shielded(is_blocking, fail_call, adapter, context, attempt, error)


def is_deferred(result: object) -> bool:
    """Return whether `result` is a coroutine, generator or future, whose work is not done."""
    return isinstance(result, _DEFERRED_TYPES) or hasattr(type(result), "add_done_callback")


def _replace_if_withheld[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, result: Any
) -> Any:
    withheld = attempt.withheld
    return result if withheld is None else adapter.render_refusal(context, withheld)


def _track_deferred_result[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, result: Any
) -> Any:
    """Return a replacement for `result` that ends the attempt when the work ends."""
    if inspect.iscoroutine(result):
        return aexecute_call(adapter, context, attempt, lambda: result)
    if inspect.isgenerator(result):
        return drive_generator(lambda: result, StreamRecorder(attempt))
    if inspect.isasyncgen(result):
        return adrive_generator(lambda: result, StreamRecorder(attempt))
    result.add_done_callback(partial(_finish_future, adapter, context, attempt))
    return _replace_if_withheld(adapter, context, attempt, result)


def _finish_future[Context](
    adapter: Adapter[Context], context: Context, attempt: OpenAttempt, future: Any
) -> None:
    if future.cancelled():
        attempt.finish(None, "cancelled")
    elif (error := future.exception()) is not None:
        fail_call(adapter, context, attempt, error)
    else:
        content, outcome = _translate_result(adapter, context, attempt, future.result())
        attempt.finish(content, outcome, is_returned=True)
