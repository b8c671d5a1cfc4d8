"""Drives a generator with a context manager around each of its steps.

The context manager is never active while the consumer runs. `send`, `throw` and `close` are
forwarded to the generator, as with `yield from`.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

type AsyncGeneratorFactory = Callable[[], AsyncGenerator[Any, Any]]


class StepScope:
    """A context manager that is entered once per step. Every method defaults to a no-op."""

    def __enter__(self) -> None:
        """Run before each step."""

    def __exit__(self, *_: object) -> None:
        """Run after each step."""

    def add_item(self, item: Any) -> None:
        """Receive each item before the consumer does."""

    def end(self, error: BaseException | None = None, returned: object = None) -> None:
        """Receive the generator's exception, including GeneratorExit, or its return value."""

    async def aend(self, error: BaseException | None = None) -> None:
        """Like `end`, for an async generator."""


def drive_generator(
    start: Callable[[], Generator[Any, Any, Any]], scope: StepScope
) -> Generator[Any, Any, Any]:
    """Delegate to the generator that `start` returns, running each step inside `scope`."""
    try:
        generator = start()
        resume: Callable[[Any], Any] = generator.send
        value: object = None
        while True:
            with scope:
                item = resume(value)
            try:
                scope.add_item(item)
                resume, value = generator.send, (yield item)
            except GeneratorExit:
                with scope:
                    generator.close()
                raise
            except BaseException as thrown:
                resume, value = generator.throw, thrown
    except StopIteration as stop:
        scope.end(returned=stop.value)
        return stop.value
    except BaseException as error:
        scope.end(error)
        raise


def create_async_driver[**P](
    prepare: Callable[P, Awaitable[tuple[AsyncGeneratorFactory, StepScope]]],
) -> Callable[P, AsyncGenerator[Any, Any]]:
    """Return the async counterpart of `drive_generator`, which gets its arguments from `prepare`.

    Async generators have no `yield from`, so setup such as admitting a call must run in the
    driver's own body. `prepare` is awaited at the first step.
    """

    async def drive(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[Any, Any]:
        start, scope = await prepare(*args, **kwargs)
        try:
            generator = start()
            resume: Callable[[Any], Awaitable[Any]] = generator.asend
            value: object = None
            while True:
                with scope:
                    item = await resume(value)
                try:
                    scope.add_item(item)
                    resume, value = generator.asend, (yield item)
                except GeneratorExit:
                    with scope:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume, value = generator.athrow, thrown
        except StopAsyncIteration:
            await scope.aend()
        except BaseException as error:
            await scope.aend(error)
            raise

    return drive


@create_async_driver
async def adrive_generator(
    start: AsyncGeneratorFactory, scope: StepScope
) -> tuple[AsyncGeneratorFactory, StepScope]:
    """Like `drive_generator`, for an async generator."""
    return start, scope
