"""Application context for resolving a request's implicit references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, tzinfo
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class PreflightContext:
    """The values that `preflight` uses to resolve a request.

    Attributes:
        now: When the user sent the request. Defaults to the time of each preflight.
        referents: The values that pronouns and other phrases refer to.
        defaults: The values of placeholders.
        contradiction_predicates: Pairs of mutually exclusive phrases.
        timezone: The user's time zone. Defaults to that of `now`, or else the system's.
        hijri: Whether to add the Hijri date to every date.

    Raises:
        TypeError: `now` is not a date or datetime, or a predicate is not a pair of strings.
        ValueError: `timezone` is not the name of a time zone.
    """

    now: datetime | date | None = None
    referents: Mapping[str, object] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)
    contradiction_predicates: Sequence[tuple[str, str]] = ()
    timezone: str | tzinfo | None = None
    hijri: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.now, date | None):
            raise TypeError(f"`now` must be a datetime or a date, got {type(self.now).__name__}")
        for pair in self.contradiction_predicates:
            if isinstance(pair, str) or [type(phrase) for phrase in pair] != [str, str]:
                raise TypeError(
                    "`contradiction_predicates` must contain pairs of strings, "
                    "such as [('buy', 'sell')]"
                )
        if isinstance(self.timezone, str):
            try:
                object.__setattr__(self, "timezone", ZoneInfo(self.timezone))
            except (LookupError, ValueError, OSError):
                raise ValueError(
                    f"`timezone` must be an IANA name such as Asia/Riyadh, got {self.timezone!r}"
                ) from None

    def moment(self) -> datetime:
        """Return `now`, or the current time if it is None, in the user's time zone."""
        zone = self.timezone if isinstance(self.timezone, tzinfo) else None
        if self.now is None:
            return datetime.now().astimezone(zone)
        now = self.now if isinstance(self.now, datetime) else datetime.combine(self.now, time())
        if now.tzinfo is None:
            return now.replace(tzinfo=zone)
        return now if zone is None else now.astimezone(zone)
