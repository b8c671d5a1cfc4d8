"""Mizan checks each tool call of an agent against a policy and signs a receipt for it."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    # In a checkout the adapters are beside the package, where a type checker does not look.
    from mizan.adapters.clients import (  # type: ignore[import-not-found,import-untyped,unused-ignore]
        patch_anthropic,
        patch_openai,
        protect,
    )
    from mizan.chain.sinks import chain_sink, jsonl_sink
    from mizan.core.decision import Decision
    from mizan.core.errors import (
        ApprovalError,
        Blocked,
        ConstraintError,
        Contradicted,
        FalseClaim,
        Held,
        MizanError,
        PolicyError,
        Refused,
        Withheld,
    )
    from mizan.engine.call import Call
    from mizan.engine.guard import Guard
    from mizan.engine.toolgate import ToolGate, equals_constraint, predicate_constraint
    from mizan.mcpscan.decisions import ScanConfig, decide, report, scan_tools
    from mizan.mcpscan.scanner import scan_tool
    from mizan.middleware.decorator import receipt_tool
    from mizan.notify.otel import emit_otel, instrument_otel, receipt_to_spans
    from mizan.policy.constraints.declarations import for_provider
    from mizan.policy.constraints.spec import Constraint
    from mizan.policy.constraints.standalone import constrain
    from mizan.prompt.context import PreflightContext
    from mizan.prompt.rewriting import preflight

__version__ = "0.3.0"

__all__ = [
    "ApprovalError",
    "Blocked",
    "Call",
    "Constraint",
    "ConstraintError",
    "Contradicted",
    "Decision",
    "FalseClaim",
    "Guard",
    "Held",
    "MizanError",
    "PolicyError",
    "PreflightContext",
    "Refused",
    "ScanConfig",
    "ToolGate",
    "Withheld",
    "chain_sink",
    "constrain",
    "decide",
    "emit_otel",
    "equals_constraint",
    "for_provider",
    "instrument_otel",
    "jsonl_sink",
    "patch_anthropic",
    "patch_openai",
    "predicate_constraint",
    "preflight",
    "protect",
    "receipt_to_spans",
    "receipt_tool",
    "report",
    "scan_tool",
    "scan_tools",
]

if not TYPE_CHECKING:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "adapters.clients.patching": "patch_anthropic patch_openai protect",
            "chain.sinks": "chain_sink jsonl_sink",
            "core.decision": "Decision",
            "core.errors": "ApprovalError Blocked ConstraintError Contradicted FalseClaim Held "
            "MizanError PolicyError Refused Withheld",
            "engine.call": "Call",
            "engine.guard": "Guard",
            "engine.toolgate": "ToolGate equals_constraint predicate_constraint",
            "mcpscan.decisions": "ScanConfig decide report scan_tools",
            "mcpscan.scanner": "scan_tool",
            "middleware.decorator": "receipt_tool",
            "notify.otel": "emit_otel instrument_otel receipt_to_spans",
            "policy.constraints.declarations": "for_provider",
            "policy.constraints.spec": "Constraint",
            "policy.constraints.standalone": "constrain",
            "prompt.context": "PreflightContext",
            "prompt.rewriting": "preflight",
        },
    )

    def __dir__() -> list[str]:
        return __all__
