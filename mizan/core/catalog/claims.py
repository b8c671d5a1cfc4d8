"""The reasons for the verdicts on an agent's claims."""

from mizan.core.catalog import define_message

ACTION_SUCCEEDED = define_message("A successful call did this.", "نفّذ ذلك استدعاء ناجح.")
ACTION_REPORTED = define_message("A result says so.", "ورد ذلك في إحدى النتائج.")
ACTION_BLOCKED = define_message(
    "The call that would have done this was blocked.", "حُظر الاستدعاء الذي كان سينفّذ ذلك."
)
ACTION_HELD = define_message(
    "The call that would have done this is waiting for approval.",
    "الاستدعاء الذي كان سينفّذ ذلك ينتظر الموافقة.",
)
ACTION_FAILED = define_message(
    "The call that would have done this failed.", "فشل الاستدعاء الذي كان سينفّذ ذلك."
)
ACTION_CANCELLED = define_message(
    "The call that would have done this was stopped part of the way.",
    "أُوقف الاستدعاء الذي كان سينفّذ ذلك قبل اكتماله.",
)
ACTION_UNKNOWN = define_message(
    "The call that would have done this has no known outcome.",
    "نتيجة الاستدعاء الذي كان سينفّذ ذلك مجهولة.",
)
ACTION_UNRECORDED = define_message(
    "The call that would have done this has no receipt.", "لا إيصال للاستدعاء الذي كان سينفّذ ذلك."
)
ACTION_OBJECT_DIFFERS = define_message(
    "The calls that do this were made for something else.",
    "الاستدعاءات التي تنفّذ ذلك أُجريت لشيء آخر.",
)
ACTION_STALE = define_message(
    "No call has done this since the user asked.", "لم ينفّذ أي استدعاء ذلك منذ أن طلبه المستخدم."
)
ACTION_MISSING = define_message("No call did this.", "لم ينفّذ أي استدعاء ذلك.")
LOOKUP_MISSING = define_message("No call looked anything up.", "لم يبحث أي استدعاء عن شيء.")
TESTS_NOT_RUN = define_message("No call ran the tests.", "لم يشغّل أي استدعاء الاختبارات.")
TESTS_FAILED = define_message("The last test run did not pass.", "لم ينجح آخر تشغيل للاختبارات.")
TESTS_PASSED = define_message("The last test run passed.", "نجح آخر تشغيل للاختبارات.")
AMOUNT_DIFFERS = define_message(
    "The call was made for another amount.", "أُجري الاستدعاء بمبلغ آخر."
)

QUOTE_FOUND = define_message("A result has this text.", "ورد هذا النص في إحدى النتائج.")
QUOTE_PARTIAL = define_message(
    "Only a part of it is in the result.", "لم يرد في النتيجة إلا جزء منه."
)
QUOTE_MISSING = define_message("No result has this text.", "لم يرد هذا النص في أي نتيجة.")
REPLY_TOO_LONG = define_message(
    "The reply is over {limit:,} characters, so it was not checked.",
    "لم يُفحص الجواب لأنه يتجاوز الحد الأقصى لعدد المحارف: {limit:,}.",
)

RECEIPT_MATCHES = define_message("A receipt agrees.", "يطابقه أحد الإيصالات.")
ARGUMENTS_DIFFER = define_message(
    "The tool was called with other arguments.", "استُدعيت الأداة بمدخلات أخرى."
)
RECEIPT_MISSING = define_message(
    "No receipt matches it, apart from any that support other claims.",
    "لا يطابقه أي إيصال، عدا ما يؤيد ادعاءات أخرى.",
)
RESULT_DIFFERS = define_message("The call returned something else.", "أعاد الاستدعاء نتيجة أخرى.")
CALL_OUTCOME = define_message(
    "The call's outcome is `{outcome}`.", "انتهى الاستدعاء بالحالة `{outcome}`."
)

VALUE_FOUND = define_message("It is in the conversation.", "ورد ذلك في المحادثة.")
VALUE_MISSING = define_message(
    "It is not in any result, user message or system prompt.",
    "لم يرد ذلك في أي نتيجة، ولا في رسائل المستخدم، ولا في موجّه النظام.",
)
VALUE_DIFFERS = define_message(
    "It differs from a similar value in the conversation.", "يختلف عن قيمة مشابهة وردت في المحادثة."
)
AMOUNT_DERIVED = define_message("It follows from known amounts.", "يمكن حسابه من مبالغ معروفة.")
