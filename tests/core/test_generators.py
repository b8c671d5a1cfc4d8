import asyncio

import pytest

from mizan.core.generators import StepScope, adrive_generator, drive_generator


class RecordingScope(StepScope):
    def __init__(self):
        self.is_active, self.items, self.endings = False, [], []

    def __enter__(self):
        self.is_active = True

    def __exit__(self, *_):
        self.is_active = False

    def add_item(self, item):
        self.items.append(item)

    def end(self, error=None, returned=None):
        self.endings.append(returned if error is None else type(error))

    async def aend(self, error=None):
        self.end(error)


def test_send_throw_and_return_value_are_forwarded():
    def generate():
        try:
            yield (yield scope.is_active)
        except KeyError:
            return "returned"

    generator = drive_generator(generate, scope := RecordingScope())
    assert (next(generator), scope.is_active, generator.send("sent")) == (True, False, "sent")
    with pytest.raises(StopIteration, match="returned"):
        generator.throw(KeyError())
    assert (scope.items, scope.endings) == ([True, "sent"], ["returned"])


def test_close_runs_cleanup_inside_scope():
    def generate():
        try:
            yield
        finally:
            states.append(scope.is_active)

    states, generator = [], drive_generator(generate, scope := RecordingScope())
    next(generator)
    generator.close()
    assert (states, scope.endings) == ([True], [GeneratorExit])


def test_async_generator_is_driven_and_closed_inside_scope():
    async def generate():
        try:
            yield (yield scope.is_active)
        except KeyError:
            yield "caught"
        finally:
            states.append(scope.is_active)

    async def consume():
        generator = adrive_generator(generate, scope)
        assert (await anext(generator), scope.is_active) == (True, False)
        await generator.asend("sent")
        await generator.athrow(KeyError())
        await generator.aclose()

    states, scope = [], RecordingScope()
    asyncio.run(consume())
    assert (scope.items, states) == ([True, "sent", "caught"], [True])
    assert scope.endings == [GeneratorExit]
