"""Verifies that the adapter of each installed framework stops a blocked call.

Each probe runs in a subprocess with a scripted model, a temporary HOME and telemetry off.
"""

import os
import re
import site
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from tempfile import TemporaryDirectory

from mizan.tooling.doctor.findings import Finding

_TIMEOUT_SECONDS = 120
_PACKAGES = {
    "openai-agents": "openai.probe",
    "langgraph": "langgraph.probe",
    "langchain": "langgraph.probe:probe_middleware",
    "crewai": "crewai.probe",
}
_TELEMETRY_OFF_ENV = {
    **dict.fromkeys(
        ("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_TRACKING", "OTEL_SDK_DISABLED"), "true"
    ),
    **dict.fromkeys(("CREWAI_DISABLE_VERSION_CHECK", "OPENAI_AGENTS_DISABLE_TRACING"), "true"),
    **dict.fromkeys(("CREWAI_TRACING_ENABLED", "LANGSMITH_TRACING"), "false"),
}


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _get_minimum_version(package: str) -> str:
    matches = (
        re.match(rf"{package}>=([\d.]+)", requirement)
        for requirement in metadata.requires("mizan") or ()
    )
    return next((match[1] for match in matches if match), "0")


def _probe_package(package: str) -> Finding | None:
    try:
        name = f"{package} {(version := metadata.version(package))}"
    except metadata.PackageNotFoundError:
        return None
    if _parse_version(version) < _parse_version(_get_minimum_version(package)):
        return Finding(
            "adapter",
            "failed",
            f"{name} is too old: Mizan needs {_get_minimum_version(package)} or later.",
        )
    # Allowlist the environment so that the probe inherits no key or store of the user's.
    inherited_env = {k: v for k, v in os.environ.items() if k.startswith(("PATH", "PYTHON", "LD_"))}
    with TemporaryDirectory() as temp_directory:
        if "PYTHONUSERBASE" not in inherited_env:
            inherited_env["PYTHONUSERBASE"] = site.getuserbase()
        command = [sys.executable, "-P", "-m", "mizan.tooling.doctor.probe", _PACKAGES[package]]
        try:
            process = subprocess.run(
                command,
                cwd=temp_directory,
                env=inherited_env | _TELEMETRY_OFF_ENV | {"HOME": temp_directory},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Finding(
                "adapter",
                "failed",
                f"{name}: the probe timed out after {_TIMEOUT_SECONDS} seconds.",
            )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        return Finding("adapter", "failed", f"{name}: {last_line}")
    return Finding("adapter", "ok", f"{name}: a blocked call was stopped, and an allowed one ran.")


def diagnose_frameworks() -> Iterator[Finding]:
    with ThreadPoolExecutor() as pool:
        findings = list(filter(None, pool.map(_probe_package, _PACKAGES)))
    yield from findings or [Finding("adapter", "ok", "No agent framework is installed.")]
