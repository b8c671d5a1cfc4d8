"""The deadline that every stage of the prover checks."""

from time import monotonic

from mizan.core.errors import MizanError


class Undecided(MizanError):
    """The timeout expired. The goal may or may not have a proof."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        if not seconds >= 0:  # NaN would never expire
            raise ValueError(f"timeout must be zero or more seconds, not {seconds}")
        self._seconds = seconds
        self._expires_at = monotonic() + seconds

    def check(self) -> None:
        if monotonic() >= self._expires_at:
            raise Undecided(
                f"no answer within {self._seconds:g} s: simplify the formulas or allow more time"
            )
