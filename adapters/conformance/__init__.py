"""pytest suites that check an adapter against the behavior that all adapters share.

docs/architecture.md shows how to run them. They need pytest.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.answers", f"{__name__}.tool_calls")

from .answers import AnswerSuite  # noqa: E402
from .tool_calls import AgentRun, ToolCallSuite  # noqa: E402

__all__ = ["AgentRun", "AnswerSuite", "ToolCallSuite"]
