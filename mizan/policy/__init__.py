"""Policy parsing, compilation and evaluation. This package performs no I/O."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["NO_POLICY", "Policy", "Source", "compile_policy"]

if TYPE_CHECKING:
    from mizan.policy.compiler import compile_policy
    from mizan.policy.policy import NO_POLICY, Policy
    from mizan.policy.source import Source
else:
    __getattr__ = create_lazy_getattr(
        __name__, {"compiler": "compile_policy", "policy": "NO_POLICY Policy", "source": "Source"}
    )
