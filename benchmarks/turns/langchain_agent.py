from contextlib import contextmanager

from langchain.agents import create_agent

from benchmarks.turns.langgraph_node import ScriptedModel, build_runner
from benchmarks.turns.loads import refund
from mizan import Guard
from mizan.adapters.langgraph import GuardMiddleware


@contextmanager
def create_runners(load, directory):
    middleware_lists = [], [GuardMiddleware(Guard(directory / "mizan.yaml", sync=False))]
    yield [
        build_runner(create_agent(ScriptedModel(), [refund], middleware=middleware))
        for middleware in middleware_lists
    ]
