"""Converts an exception from a tool into the outcome and output of its receipt."""

from mizan.receipt.document import Outcome


def can_await(error: BaseException | None) -> bool:
    """Return False for GeneratorExit, since a coroutine that is being closed cannot await."""
    return not isinstance(error, GeneratorExit)


def classify_error(error: BaseException) -> Outcome:
    return "error" if isinstance(error, Exception) else "cancelled"


def describe_error(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = ""
    return {"error": type(error).__name__, "message": message}
