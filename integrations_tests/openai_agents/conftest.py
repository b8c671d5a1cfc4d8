import pytest
from agents import function_tool

from integrations_tests.openai_agents.scripted import run_plain, run_streamed
from mizan import Guard

RULES = [
    {"tool": "refund", "when": "args.amount > 500", "action": "block", "reason": "Too much."},
    {"tool": "transfer_to_vault", "action": "block", "reason": "Not the vault."},
]


@pytest.fixture
def create_guard(tmp_path):
    def create(*rules, home="home", **policy):
        policy = {"default": "allow", "rules": list(rules), **policy}
        return Guard(policy, home=tmp_path / home, sync=False)

    return create


@pytest.fixture
def guard(create_guard):
    return create_guard(*RULES)


@pytest.fixture
def effects():
    return []


@pytest.fixture
def refund_function(effects):
    def refund(amount: float) -> str:
        effects.append(amount)
        return f"refunded {amount}"

    return refund


@pytest.fixture
def refund(refund_function):
    return function_tool(refund_function)


@pytest.fixture(params=[run_plain, run_streamed])
def runner(request):
    return request.param
