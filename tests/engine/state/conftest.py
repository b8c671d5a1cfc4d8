import pytest

from mizan import Guard


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["store", "sink"])
def make_guard(request, clock, database):
    """A factory of guards that share a home. Stateful rules must also work with a sink."""

    def make_guard(*rules, **policy):
        sink = [].append if request.param == "sink" else None
        return Guard({"rules": list(rules), **policy}, sink=sink, sync=False, clock=clock)

    make_guard.has_sink = request.param == "sink"
    return make_guard
