"""Schemathesis sends valid and invalid requests, generated from Mizan's OpenAPI description."""

import os
import subprocess

import pytest

from tests.helpers import call, record
from tests.servers.console.server import Console

pytestmark = pytest.mark.interop


@pytest.mark.parametrize("role", ["approver", "agent"])
def test_no_request_causes_server_error_or_undocumented_response(role, database, needs):
    schemathesis = needs(os.environ.get("SCHEMATHESIS"), "schemathesis (make test-interop)")
    agent_paths = "^/api/(begin|finish|answers)"
    with Console() as console:
        record(console.guard)
        call(console.guard, "refund", {"amount": 900})
        process = subprocess.run(
            [
                *(
                    schemathesis,
                    "run",
                    f"{console.url}/openapi.json",
                    "--seed=1",
                    "--max-examples=25",
                ),
                f"--header=Authorization: Bearer {console.token[role]}",
                "--checks=not_a_server_error,content_type_conformance,response_schema_conformance",
                "--phases=coverage,fuzzing",
                f"--{'in' if role == 'agent' else 'ex'}clude-path-regex={agent_paths}",
                "--exclude-path=/api/events",  # an endless stream
            ],
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert process.returncode == 0, process.stdout[-4000:]
        assert "passed" in process.stdout
