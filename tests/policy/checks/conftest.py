"""Every command, statement and address here is only text given to a check."""

import pytest

from mizan import Guard


@pytest.fixture
def get_finding():
    """Return a function that gives the rule id that refuses a call with no policy, or None."""
    guard = Guard()

    def get_finding(tool, **args):
        decision = guard.check(tool, args)
        return None if decision.allowed else decision.rule_id or decision.detail

    return get_finding


def parse_cases(text):
    """Parse cases under headings such as `[files.wipe]`. ⏎ is a line break; `[]` means allowed."""
    parameters, expected = [], None
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("[") and line.endswith("]") and " " not in line and ":" not in line:
            expected = line[1:-1] or None
        else:
            parameters.append(pytest.param(line.replace("⏎", "\n"), expected, id=line[:60]))
    return parameters
