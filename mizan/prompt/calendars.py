"""Date arithmetic in the user's time zone, and formatting of the results."""

from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from mizan.prompt.context import PreflightContext


class Calendar:
    """Hijri dates follow the Umm al-Qura tables. A date outside their range raises an exception."""

    def __init__(self, context: PreflightContext) -> None:
        self._context = context

    @cached_property
    def _now(self) -> datetime:
        return self._context.moment()

    def _format_date(self, day: date, *, hijri: bool = False) -> str:
        if not (hijri or self._context.hijri):
            return day.isoformat()
        from hijridate import Gregorian

        return f"{day.isoformat()}, {Gregorian.fromdate(day).to_hijri().isoformat()} AH"

    def format_offset(self, unit: str, count: int) -> str:
        now = self._now
        if unit == "minute":
            # Add in UTC, so that the duration is exact across daylight saving changes.
            result = (now.astimezone(UTC) if now.tzinfo else now) + timedelta(minutes=count)
            return (result.astimezone(now.tzinfo) if now.tzinfo else result).isoformat(
                "T", "minutes"
            )
        day = now.date() + timedelta(count) if unit == "day" else self._add_months(count)
        return self._format_date(day)

    def _add_months(self, count: int) -> date:
        year, month = divmod(self._now.year * 12 + self._now.month - 1 + count, 12)
        return date(year, month + 1, min(self._now.day, monthrange(year, month + 1)[1]))

    def format_period(self, unit: str, direction: int) -> str:
        if unit == "week":  # weeks start on different days in different countries
            return f"week of {self.format_offset('day', 7 * direction)}"
        return (
            f"{self._add_months(direction):%Y-%m}"
            if unit == "month"
            else str(self._now.year + direction)
        )

    def format_weekday(self, weekday: int, direction: int | None) -> str:
        """`direction` is -1 for last, 0 for this and 1 for next. None gives both next and last."""
        days_ahead = (weekday - self._now.weekday()) % 7
        if direction is not None:
            return self.format_offset(
                "day", {-1: days_ahead - 7, 0: days_ahead, 1: days_ahead or 7}[direction]
            )
        today = f"today {self.format_offset('day', 0)}; " if days_ahead == 0 else ""
        next_date, last_date = self.format_weekday(weekday, 1), self.format_weekday(weekday, -1)
        return f"{today}next {next_date}; last {last_date}"

    def format_hijri(self, year: int, month: int, day: int) -> str:
        from hijridate import Hijri

        return self._format_date(Hijri(year, month, day).to_gregorian(), hijri=True)

    def format_nearest_hijri(self, month: int, day: int, direction: int | None) -> str:
        from hijridate import Gregorian

        today = Gregorian.fromdate(self._now.date()).to_hijri()
        next_year = today.year + ((month, day) < (today.month, today.day))
        if direction is not None:
            return self.format_hijri(next_year - (direction < 0), month, day)
        return f"next {self.format_hijri(next_year, month, day)}"
