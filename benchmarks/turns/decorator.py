from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

from benchmarks.turns.loads import refund
from mizan import Guard, receipt_tool


@contextmanager
def create_runners(load, directory):
    guard = Guard(directory / "mizan.yaml", sync=False)
    guarded_refund = receipt_tool(refund, guard=guard)

    def run_calls(tool, turn):
        if len(turn.calls) == 1:
            tool(**turn.calls[0])
        else:
            for future in [pool.submit(copy_context().run, tool, **args) for args in turn.calls]:
                future.result()

    def run_guarded_turn(turn):
        with guard.run(turn.run_id, input=turn.request) as run:
            run_calls(guarded_refund, turn)
            run.check_answer(turn.answer)

    with ThreadPoolExecutor(load.callers) as pool:
        yield lambda turn: run_calls(refund, turn), run_guarded_turn
