import pytest

from integrations_tests.langgraph_agents import harness
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY, Shop


@pytest.fixture
def guard(tmp_path):
    return Guard(POLICY, home=tmp_path / "home", sync=False)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=[harness.invoke_agent, harness.ainvoke_agent])
def run_graph(request):
    return request.param


@pytest.fixture(
    params=[
        harness.build_with_node,
        harness.build_with_middleware,
        harness.build_with_wrapped_tools,
    ]
)
def build_guarded(request):
    return request.param
