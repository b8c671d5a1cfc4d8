"""Runs `mizan serve` in a subprocess, with one token for each role."""

import json
import subprocess
import sys
from pathlib import Path

import httpx

from mizan import Guard
from mizan.store.home import Home
from mizan.store.tokens import Tokens

POLICY = {
    "declarable": ["SignedIn"],
    "rules": [
        {"tool": ["search", "<*", "بحث*"], "action": "allow"},
        {"tool": "verify", "action": "allow", "grants": {"Verified": "result.verified"}},
        {
            "id": "ship",
            "tool": "ship",
            "action": "allow",
            "requires": "Verified",
            "once": ["order"],
        },
        {"tool": "refund", "action": "allow"},
        {
            "id": "large-refunds",
            "tool": "refund",
            "when": "args.amount > 500",
            "action": "hold",
            "reason": "Refunds over 500 need a person.",
        },
        {"id": "wires", "tool": "wire", "action": "hold", "approvers": 2},
        {"tool": "audit", "when": "context.role == 'auditor'", "action": "allow"},
    ],
}
MARKUP = '<img src=x onerror="window.ran=1">\'"></textarea><script>window.ran=1</script>'


class Console:
    def __init__(self, *cli_args, policy=POLICY):
        Path("mizan.json").write_text(json.dumps(policy))
        self.guard, self._cli_args = Guard(sync=False), cli_args
        self.tokens = Tokens(Home(self.guard.home))
        self.start()
        self.token = {
            role: self.tokens.create(f"the-{role}", role)
            for role in ("viewer", "approver", "agent")
        }
        self.http = httpx.Client(timeout=30)

    def start(self):
        command = [sys.executable, "-m", "mizan", "serve", "--port", "0", *self._cli_args]
        with Path("console.log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        line = self.process.stdout.readline()
        assert line.startswith("Listening on "), Path("console.log").read_text()
        self.url = line.split()[-1]

    def read_sign_in_link(self):
        return self.process.stdout.readline().split()[-1]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=30)

    def build_auth_headers(self, role):
        return {"authorization": f"Bearer {self.token[role]}"} if role else {}

    def send_request(self, role, method, path, headers=(), **options):
        return self.http.request(
            method,
            self.url + path,
            headers=self.build_auth_headers(role) | dict(headers),
            **options,
        )

    def get(self, path, role="approver", **query):
        return self.send_request(role, "GET", path, params=query or None)

    def post(self, path, body=None, role="agent"):
        return self.send_request(role, "POST", path, json=body)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.http.close()
        assert "Traceback" not in Path("console.log").read_text()
