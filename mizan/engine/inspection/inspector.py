"""Runs the checks that are not about a tool call: requests, answers and tool descriptors.

Each check is imported on first use, since a hook process usually needs none of them.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mizan.core.decision import Decision
from mizan.engine.answer import Answer
from mizan.engine.call import AnswerContext, Caller, Identity
from mizan.engine.recording.recorder import Recorder
from mizan.engine.runs import get_current_run
from mizan.engine.state.reader import StateReader
from mizan.policy.policy import Policy
from mizan.receipt.decoding import decode
from mizan.receipt.document import truncate_name
from mizan.store.filters import Filter

if TYPE_CHECKING:
    from mizan.engine.inspection.answers import AnswerChecker
    from mizan.engine.inspection.tool_scan import DescriptorScanner
    from mizan.prompt.context import PreflightContext
    from mizan.prompt.rewriting import Preflight


class Inspector:
    def __init__(
        self, policy: Policy, state_reader: StateReader, descriptions: dict[str, str]
    ) -> None:
        self._policy, self._state_reader = policy, state_reader
        self.descriptions = descriptions
        """Each tool's description, which helps to match claims with calls."""
        self._answer_checker: AnswerChecker | None = None
        self._scanner: DescriptorScanner | None = None

    def check_answer(
        self,
        answer: object,
        caller: Caller,
        identity: Identity,
        context: AnswerContext,
        recorder: Recorder,
    ) -> Answer:
        from mizan.engine.inspection.answers import AnswerChecker

        checker = self._answer_checker = self._answer_checker or AnswerChecker(
            self._policy, self._state_reader, self.descriptions
        )
        if (run := get_current_run()) is not None and run.input not in context.user_messages:
            context = context._replace(user_messages=(run.input, *context.user_messages))
        return checker.check(answer, caller.build_call(), identity, context, recorder)

    def clear_evidence(self) -> None:
        """Drop the cached evidence, so that erased payloads do not stay in memory."""
        self._answer_checker = None

    def scan_descriptor(
        self, descriptor: object, siblings: Collection[str], identity: Identity, recorder: Recorder
    ) -> Decision | None:
        from mizan.engine.inspection.tool_scan import DescriptorScanner

        self._scanner = self._scanner or DescriptorScanner(self._policy)
        return self._scanner.find_refusal(descriptor, siblings, recorder, identity)

    def run_preflight(
        self,
        text: str,
        context: "PreflightContext | None",
        caller: Caller,
        identity: Identity,
        recorder: Recorder,
    ) -> "Preflight":
        from mizan.engine.inspection.preflight import run_preflight

        return run_preflight(text, context, self._policy, recorder, caller.build_call(), identity)

    def get_preflight_outputs(self, run_id: str) -> dict[str, str]:
        """Return the output for each request of the run, by the request's text."""
        receipt_filter = Filter(run_id=truncate_name(run_id), kind="preflight")
        payloads = (
            payload for _, _, payload in self._state_reader.read_payloads(receipt_filter) if payload
        )
        return {decode(payload.input): decode(payload.output)["output"] for payload in payloads}
