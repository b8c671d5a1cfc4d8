"""Pauses a run for a held call, and synchronizes the SDK's approval decisions with the store's.

The SDK calls `needs_approval` only once, and never after `always_approve`. It reads a call's status
from the run's context before every step, so the store is consulted there. An approved status only
lets the call reach `GuardedCall`, where the guards make the final decision.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

from agents import FunctionTool, ModelResponse, RunContextWrapper, ToolApprovalItem

from mizan.core.content import get_field
from mizan.core.errors import ApprovalError
from mizan.core.threads import run_in_thread
from mizan.engine.guard import Guard
from mizan.middleware.attempt_group import GuardCalls
from mizan.middleware.interceptor import find_early_refusal, screen_calls
from mizan.middleware.stack import deduplicate_guards

from .internals import COPY_CONTEXT_METHOD, get_private_attribute
from .run_metadata import Hold, RunMetadata
from .wrappers import ToolWrapper

_MANAGER_ATTRIBUTE = "_mizan_holds"

WrappedTools = Sequence[tuple[Any, ToolWrapper]]
"""Pairs of a tool and its wrapper."""


class ApprovalPredicate:
    """A tool's `needs_approval`. True if the application's setting is, or the call is held."""

    def __init__(self, tool: object) -> None:
        values = vars(tool)
        self._original = None if "needs_approval" in values else values["_original"]
        self._setting = values.get("needs_approval")

    async def __call__(self, context: RunContextWrapper[Any], args: object, call_id: str) -> bool:
        setting = get_application_setting(self)
        if not isinstance(setting, bool):
            setting = setting(context, args, call_id)
            if inspect.isawaitable(setting):
                setting = await setting
        hold_manager = get_hold_manager(context)
        return bool(setting) or (
            hold_manager is not None and hold_manager.should_pause(self, call_id)
        )


def get_application_setting(setting: Any) -> Any:
    while isinstance(setting, ApprovalPredicate):
        setting = (
            setting._setting if setting._original is None else setting._original.needs_approval
        )
    return setting


@dataclass
class _Screening:
    """The result of screening one call in the current turn or resume."""

    item: ToolApprovalItem
    tools: WrappedTools
    refusal: str | None = None
    pending_approval_ids: list[str] = field(default_factory=list)
    remaining_operations: int = 1
    """The SDK calls `needs_approval` once per operation of a patch."""


class HoldManager:
    """Overrides the approval methods of one run's context."""

    def __init__(self, context: RunContextWrapper[Any], tools: WrappedTools) -> None:
        self._context, self._context_class = context, type(context)
        self._tools = tools
        self._screenings: dict[str, _Screening] = {}
        self._unheld_keys: list[tuple[object, ...]] = []
        methods = ["get_approval_status", "get_rejection_message", "approve_tool", "reject_tool"]
        for name in methods:
            get_private_attribute(self._context_class, name)
            setattr(context, name, getattr(self, name))
        if hasattr(self._context_class, COPY_CONTEXT_METHOD):
            setattr(context, COPY_CONTEXT_METHOD, self._copy_context)
        setattr(context, _MANAGER_ATTRIBUTE, self)

    def _copy_context(self) -> RunContextWrapper[Any]:
        context = getattr(self._context_class, COPY_CONTEXT_METHOD)(self._context)
        return HoldManager(context, self._tools)._context

    def get_tool_names(self) -> dict[str, tuple[str, ...]]:
        return {wrapper.call_name: wrapper.names for _, wrapper in self._tools}

    async def preview_calls(self, agent: Any, response: ModelResponse) -> None:
        """Preview calls in a thread, since the SDK reads their status on the event loop."""
        wrappers = {wrapper.call_name: wrapper for _, wrapper in self._tools if wrapper.can_hold}
        calls = [item for item in response.output if get_field(item, "type") == "function_call"]
        items = [ToolApprovalItem(agent, cast(Any, call)) for call in calls]
        if candidates := [
            (item, wrappers[item.qualified_name or ""])
            for item in items
            if item.qualified_name in wrappers
        ]:
            self._unheld_keys = await run_in_thread(True, self._find_unheld_keys, candidates)

    def _find_unheld_keys(
        self, candidates: list[tuple[ToolApprovalItem, ToolWrapper]]
    ) -> list[tuple[object, ...]]:
        return [
            _build_item_key(item)
            for item, wrapper in candidates
            if all(
                binding.guard.pipeline.preview(call).action != "hold"
                for guard_calls in wrapper.build_preview_calls(self._context, item)
                for binding, call, _ in deduplicate_guards(guard_calls)
            )
        ]

    def get_approval_status(self, tool_name: str, call_id: str, **options: Any) -> bool | None:
        status = self._context_class.get_approval_status(
            self._context, tool_name, call_id, **options
        )
        pending_item, item = options.get("existing_pending"), options.get("current_invocation")
        if item is None:
            return status if pending_item is None else self._get_stored_status(pending_item, status)
        if (screening := self._screenings.get(call_id)) is None:
            screening = self._screenings[call_id] = self._screen_call(item, status)
        if status is False or screening.refusal is not None:
            return False
        if screening.pending_approval_ids:
            return None
        if not screening.tools:
            return status
        settings = [tool.needs_approval for tool, _ in screening.tools]
        if (
            hold := RunMetadata(self._context).get_hold(item) if pending_item else None
        ) is not None:
            needs_sdk_approval = hold.needs_sdk_approval or any(
                get_application_setting(setting) is True for setting in settings
            )
            return status if needs_sdk_approval else True
        # With a predicate, the SDK pauses for any arguments that it cannot parse or would coerce.
        has_only_hold_predicates = all(
            isinstance(setting, ApprovalPredicate) and get_application_setting(setting) is False
            for setting in settings
        )
        return True if has_only_hold_predicates and pending_item is None else status

    def get_rejection_message(self, tool_name: str, call_id: str, **options: Any) -> str | None:
        message = self._context_class.get_rejection_message(
            self._context, tool_name, call_id, **options
        )
        screening = self._screenings.get(call_id)
        return message if message is not None or screening is None else screening.refusal

    def approve_tool(self, approval_item: ToolApprovalItem, always_approve: bool = False) -> None:
        self._context_class.approve_tool(self._context, approval_item, always_approve)
        for guard, approval in self._iter_approvals(
            RunMetadata(self._context).get_hold(approval_item)
        ):
            guard.approvals.record_vote(approval.id, approved=True)
        self._invalidate_screening(approval_item)

    def reject_tool(
        self,
        approval_item: ToolApprovalItem,
        always_reject: bool = False,
        rejection_message: str | None = None,
    ) -> None:
        hold = RunMetadata(self._context).get_hold(approval_item)
        self._reject_approvals(hold, rejection_message)
        for _, approval in self._iter_approvals(hold):
            if approval.status == "spent":  # the call ran, so the model must not get a rejection
                raise ApprovalError(f"approval {approval.id} is already spent")
        self._context_class.reject_tool(
            self._context, approval_item, always_reject, rejection_message
        )
        self._invalidate_screening(approval_item)

    def should_pause(self, predicate: ApprovalPredicate, call_id: str) -> bool:
        """Return whether a hold pauses a call that the application's setting does not pause."""
        screening = self._screenings.get(call_id)
        if screening is None or not screening.pending_approval_ids:
            return False
        if all(tool.needs_approval is not predicate for tool, _ in screening.tools):
            return False  # the SDK wrapped it in another predicate, which has not returned yet
        screening.remaining_operations -= 1
        if screening.remaining_operations == 0:
            RunMetadata(self._context).save_hold(
                screening.item, Hold(screening.pending_approval_ids, needs_sdk_approval=False)
            )
        return screening.remaining_operations <= 0

    def _invalidate_screening(self, item: ToolApprovalItem) -> None:
        screening = self._screenings.get(item.call_id or "")
        if screening is not None and screening.refusal is None:
            del self._screenings[item.call_id or ""]

    def _reject_approvals(self, hold: Hold | None, reason: str | None) -> None:
        for guard, approval in self._iter_approvals(hold):
            guard.approvals.record_vote(approval.id, approved=False, comment=reason or "")

    def _iter_approvals(self, hold: Hold | None) -> Iterator[tuple[Guard, Any]]:
        if hold is None:
            return
        guards = {guard for _, wrapper in self._tools for guard in wrapper.guard_stack.guards}
        for approval_id in hold.approval_ids:
            for guard in guards:
                try:
                    approval = guard.approvals.get(approval_id)
                except ApprovalError:  # it is in another guard's store
                    continue
                yield guard, approval
                break

    def _get_stored_status(self, item: ToolApprovalItem, status: bool | None) -> bool | None:
        """Return the status of a paused call, possibly a child's. It is screened if it resumes."""
        if (hold := RunMetadata(self._context).get_hold(item)) is None:
            return status
        statuses = {approval.status for _, approval in self._iter_approvals(hold)}
        if "rejected" in statuses:
            return True  # resume, so that the refusal gets a reason and a receipt
        if "pending" in statuses and status is not False:
            return None
        return status if hold.needs_sdk_approval or status is False else True

    def _screen_call(self, item: ToolApprovalItem, status: bool | None) -> _Screening:
        screening = _Screening(item, [pair for pair in self._tools if _matches_tool(item, pair[0])])
        metadata = RunMetadata(self._context)
        hold = metadata.get_hold(item)
        if not screening.tools or (status is False and hold is None):
            return screening
        wrapper = screening.tools[-1][1]  # if two tools share a name, the SDK runs the last
        needs_sdk_approval = any(
            get_application_setting(tool.needs_approval) is not False for tool, _ in screening.tools
        )
        can_hold_by_name = any(
            guard.rules.can_hold(item.qualified_name or "") for guard in wrapper.guard_stack.guards
        )
        if not (needs_sdk_approval or hold or can_hold_by_name or wrapper.can_hold):
            return screening
        if status is False:  # possibly from `always_reject` on another call
            self._reject_approvals(hold, None)
        operations = wrapper.build_preview_calls(self._context, item)
        screening.remaining_operations = len(operations)
        decision_count = sum(
            1 for guard_calls in operations for _ in deduplicate_guards(guard_calls)
        )
        if hold or (needs_sdk_approval and status is None) or decision_count > 1:
            screening.refusal = _refuse_if_blocked(operations)
        if screening.refusal is not None or status is False:
            return screening
        screening.pending_approval_ids = [
            approval.id
            for _, approval in self._iter_approvals(hold)
            if approval.status == "pending"
        ]
        if not screening.pending_approval_ids and _build_item_key(item) not in self._unheld_keys:
            held = [attempt for guard_calls in operations for attempt in screen_calls(guard_calls)]
            screening.pending_approval_ids = [
                attempt.decision.approval_id or "" for attempt in held
            ]
        if screening.pending_approval_ids:
            if hold is not None:
                needs_sdk_approval = hold.needs_sdk_approval
            metadata.save_hold(item, Hold(screening.pending_approval_ids, needs_sdk_approval))
        return screening

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = copy.copy(self)
        memo[id(self)] = clone
        clone._context, clone._screenings = copy.deepcopy(self._context, memo), {}
        return clone


def get_hold_manager(context: RunContextWrapper[Any]) -> HoldManager | None:
    return vars(context).get(_MANAGER_ATTRIBUTE)


def install_hold_manager(context: RunContextWrapper[Any], tools: WrappedTools) -> None:
    """Call at the start of each turn or resume in which a call may need approval."""
    for tool, wrapper in tools:
        can_hold = wrapper.guard_stack.can_hold or wrapper.can_hold
        can_pause = can_hold and hasattr(tool, "needs_approval")
        if can_pause and not isinstance(tool.needs_approval, ApprovalPredicate):
            tool.needs_approval = ApprovalPredicate(tool)
    HoldManager(context, tools)


def _build_item_key(item: ToolApprovalItem) -> tuple[object, ...]:
    return item.call_id, item.qualified_name, item.arguments


def _matches_tool(item: ToolApprovalItem, tool: Any) -> bool:
    if get_field(item.raw_item, "type") == "function_call":
        return isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name
    accepts_item = (
        hasattr(tool, "on_approval") and get_field(item.raw_item, "type") != "mcp_approval_request"
    )
    return accepts_item and tool.name == item.tool_name


def _refuse_if_blocked(operations: list[GuardCalls]) -> str | None:
    """Record a block now, so that no approval is requested for a call that cannot be admitted."""
    for guard_calls in operations:
        if refusal := find_early_refusal(guard_calls, lambda decision: decision.action == "block"):
            return refusal[1].message
    return None
