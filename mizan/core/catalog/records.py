"""Reasons for calls that are imported from a transcript or replayed from a store."""

from mizan.core.catalog import define_message

IMPORTED_CALL = define_message(
    "Not gated: the call was read from a transcript.",
    "لم يخضع للفحص المسبق: قُرئ الاستدعاء من سجل محادثة.",
)
IMPORTED_REFUSAL = define_message(
    "Not gated: the transcript says that the call was not run.",
    "لم يخضع للفحص المسبق: يفيد سجل المحادثة بأن الاستدعاء لم يُنفَّذ.",
)
REFUSED_OUTSIDE_POLICY = define_message("Refused outside the policy.", "رُفض لسبب خارج السياسة.")
