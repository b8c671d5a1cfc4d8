"""Loads a policy file together with its line numbers."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from mizan.core import limits
from mizan.core.errors import PolicyError
from mizan.core.files import StrPath, read_text
from mizan.engine.discovery import find_policy
from mizan.policy.compiler import compile_policy
from mizan.policy.includes import resolve_includes
from mizan.policy.parser import parse
from mizan.policy.policy import Policy
from mizan.policy.source import Source


class PolicyFile(NamedTuple):
    path: Path
    source: Source
    policy: Policy

    def compile_in_mode(self, mode: Literal["enforce", "shadow"]) -> Policy:
        if self.policy.shadow == (mode == "shadow"):
            return self.policy
        return compile_policy(replace(self.source, data={**self.source.data, "mode": mode}))


def read_source(path: Path) -> Source:
    cwd = Path.cwd()
    name = path.relative_to(cwd) if path.is_relative_to(cwd) else path
    return parse(read_text(path, limits.POLICY_BYTES, PolicyError), str(name))


def open_policy(policy_path: StrPath | None) -> PolicyFile:
    path = find_policy(policy_path, Path.cwd())
    if not isinstance(path, Path):
        raise PolicyError("no policy was found; pass its path, or create one with `mizan init`")
    source = resolve_includes(read_source(path), path, read_source)
    return PolicyFile(path, source, compile_policy(source))
