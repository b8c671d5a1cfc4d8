"""Helpers for the interfaces that run as separate processes."""

import json
import subprocess
import sys
from contextlib import contextmanager

MIZAN = [sys.executable, "-m", "mizan"]


@contextmanager
def start_process(command, directory, *pipes):
    options = dict.fromkeys(pipes, subprocess.PIPE)
    with subprocess.Popen(command, cwd=directory, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def post_json(connection, path, body, headers):
    headers = headers | {"content-type": "application/json"}
    connection.request("POST", path, json.dumps(body).encode(), headers)
    content = (response := connection.getresponse()).read()
    assert response.status == 200, content
    return json.loads(content)
