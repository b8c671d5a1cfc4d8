import contextlib

import pytest
from crewai.hooks.dispatch import clear_all
from crewai.state.event_record import EventRecord

from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY, Shop
from mizan.adapters.crewai import install, protect


@pytest.fixture
def guard(tmp_path):
    extra_rule = {"tool": ["delegate_work_to_coworker", "sub_crew"], "action": "allow"}
    return Guard({"rules": [*POLICY["rules"], extra_rule]}, home=tmp_path / "home", sync=False)


@pytest.fixture(params=["protect", "install"])
def apply_guard(request, guard):
    with contextlib.ExitStack() as stack:

        def apply_guard(crew, guard=guard, **options):
            if request.param == "protect":
                return protect(crew, guard, **options)
            stack.enter_context(install(guard, **options))
            return crew

        yield apply_guard


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=[True, False], ids=["native", "react"])
def native(request):
    return request.param


@pytest.fixture(autouse=True)
def clear_hooks():
    yield
    clear_all()


@pytest.fixture(autouse=True)
def lock_checkpoint_events(monkeypatch):
    """CrewAI serializes events without their lock, so a concurrent event loses the checkpoint."""
    dump = EventRecord.model_dump

    def locked_dump(record, **options):
        with record._lock.r_locked():
            return dump(record, **options)

    monkeypatch.setattr(EventRecord, "model_dump", locked_dump)
