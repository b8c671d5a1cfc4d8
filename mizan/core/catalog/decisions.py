"""Decisions that do not come from a policy."""

from mizan.core.catalog import define_message

NOT_GATED = define_message(
    "Not gated: the call had already run when Mizan saw it.",
    "لم يخضع للسياسة: كان الاستدعاء قد نُفِّذ حين رآه ميزان.",
)
INVALID_ARGUMENTS = define_message(
    "The arguments do not fit the tool's parameters.", "المدخلات لا تطابق معاملات الأداة."
)
OPERATION_FAILED = define_message("Mizan could not {operation}.", "تعذّر على ميزان {operation}.")

# Values of `operation`.
CHECK_ARGUMENT_TYPES = define_message(
    "check the arguments against the tool's schema", "فحص المدخلات وفق مخطط الأداة"
)
CHECK_CALL = define_message("check this call", "فحص هذا الاستدعاء")
CHECK_CALL_AGAIN = define_message("check this call again", "إعادة فحص هذا الاستدعاء")
CHECK_RESULT = define_message("check the result", "فحص النتيجة")
DECIDE_CALL = define_message("decide this call", "البتّ في هذا الاستدعاء")
PREPARE_CALL = define_message("prepare this call", "تجهيز هذا الاستدعاء")
READ_ARGUMENTS = define_message("read the arguments", "قراءة المدخلات")
READ_OPEN_QUESTIONS = define_message("read the open questions", "قراءة الأسئلة التي تنتظر جوابًا")
RECORD_CALL = define_message("record this call", "تسجيل هذا الاستدعاء")
RESOLVE_CALLER = define_message("resolve the caller", "تحديد صاحب الاستدعاء")
RESUME_CALL = define_message("resume this call", "استئناف هذا الاستدعاء")
