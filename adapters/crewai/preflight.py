"""Runs the preflight on a kickoff's inputs, before they are interpolated into its tasks."""

from typing import Any, NamedTuple

from mizan.middleware.interceptor import Interceptor
from mizan.middleware.options import PreflightSetting, resolve_preflight_context
from mizan.middleware.stack import GuardBinding, GuardStack

from .adapter import CREW_ADAPTER, build_context_without_tool
from .scopes import get_current_scope


class InputPreflight(NamedTuple):
    binding: GuardBinding
    setting: PreflightSetting

    def check_inputs(self, crew: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        interceptor = Interceptor.from_stack(CREW_ADAPTER, GuardStack(self.binding))
        context = build_context_without_tool(get_current_scope(), crew)
        preflight = resolve_preflight_context(self.setting, inputs)
        return inputs | {
            name: interceptor.check_input(context, text, preflight)
            for name, text in inputs.items()
            if isinstance(text, str)
        }
