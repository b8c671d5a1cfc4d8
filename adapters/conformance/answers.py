"""The conformance suite for answers."""

import pytest

from mizan import FalseClaim, Guard

from .fixtures import POLICY, IsolatedSuite, Shop, get_kinds_and_run_ids

REFUND_CLAIM, APOLOGY = "I have refunded you.", "I could not refund you."


class AnswerSuite(IsolatedSuite):
    """Checks how an adapter verifies an agent's final answer.

    A subclass defines the fixture `run_answers`, which returns this function:

        run_answers(guard, function, call, answers) -> (answer, receipts, last_request)

    The scripted model makes `call`, a `(name, arguments)` pair, to the tool made from `function`.
    It then gives the next of `answers` each time that it is asked.

    Attributes:
        refusal: The exception that the framework raises for a refused answer.
        can_retry: False if the framework cannot send an answer back to the model.
    """

    refusal: type[BaseException] = FalseClaim
    can_retry = True

    @pytest.fixture
    def run_refund(self, run_answers, tmp_path):
        def run_refund(action, amount, *answers):
            self.guard = Guard(POLICY | {"claims": {"action": action}}, home=tmp_path, sync=False)
            return run_answers(self.guard, Shop().refund, ("refund", {"amount": amount}), answers)

        return run_refund

    @pytest.mark.parametrize(
        ("action", "amount", "verdict"),
        [("block", 20, "verified"), ("retry", 20, "verified"), ("record", 900, "tampered")],
    )
    def test_a_verdict_is_signed_in_the_run(self, run_refund, action, amount, verdict):
        answer, receipts, _ = run_refund(action, amount, REFUND_CLAIM)
        kinds, runs = get_kinds_and_run_ids(receipts)
        assert (answer, kinds, len(runs)) == (REFUND_CLAIM, ["call", "answer"], 1)
        assert receipts == list(self.guard.receipts())
        assert receipts[-1]["verification"] == verdict

    def test_a_false_answer_is_sent_back_with_the_reason(self, run_refund):
        if not self.can_retry:
            pytest.skip("this version of the framework always ends on an answer")
        answer, receipts, last_request = run_refund("retry", 900, REFUND_CLAIM, APOLOGY)
        assert answer == APOLOGY
        assert "The call that would have done this was blocked." in last_request
        answers = [each["decision"]["action"] for each in receipts if each["kind"] == "answer"]
        assert answers == ["blocked", "allowed"]

    @pytest.mark.parametrize(("action", "attempt_count"), [("block", 1), ("retry", 3)])
    def test_a_false_answer_is_refused(self, run_refund, action, attempt_count):
        with pytest.raises(self.refusal):
            run_refund(action, 900, *[REFUND_CLAIM] * 4)
        assert sum(each["kind"] == "answer" for each in self.guard.receipts()) == (
            attempt_count if self.can_retry else 1
        )
