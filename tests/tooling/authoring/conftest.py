import json
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def write_file():
    def write_file(content, name="mizan.yaml"):
        text = textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
        Path(name).write_text(text.lstrip("\n"))
        return name

    return write_file
