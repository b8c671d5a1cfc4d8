"""Why a rule's condition or amount cannot be evaluated. They name types, never values."""

from mizan.core.catalog import define_message

WRONG_TYPE = define_message(
    "`{field}` must be {expected}, got {actual}",
    "النوع المطلوب في `{field}` هو {expected}، والموجود {actual}",
)
FIELD_MISSING = define_message("`{field}` is missing", "الحقل `{field}` مفقود")
NOT_FINITE = define_message(
    "the number computed from `{field}` must be finite, got NaN or infinity",
    "يجب أن يكون العدد المحسوب من `{field}` منتهيًا، والموجود NaN أو ما لا نهاية",
)
ARITHMETIC_FAILED = define_message(
    "arithmetic on `{field}` must give a finite number, got an overflow or a division by zero",
    "يجب أن يعطي الحساب على `{field}` عددًا منتهيًا، لكن حدث تجاوز للسعة أو قسمة على صفر",
)
CONVERSION_FAILED = define_message(
    "`{field}` is {actual} that `{function}()` cannot convert",
    "نوع `{field}` هو {actual}، وتعذّر تحويله بالدالة `{function}()`",
)
BOTH_NULL = define_message(
    "`{field}` cannot be compared, because both sides are null",
    "تتعذّر مقارنة `{field}` لأن الطرفين كليهما `null`",
)
INVALID_AMOUNT = define_message(
    "the amount for its limit, `{expression}`, must be finite and not negative",
    "يجب أن يكون المقدار المحتسب من حدّها، `{expression}`، منتهيًا وغير سالب",
)
EVALUATION_FAILED = define_message("its condition cannot be evaluated", "يتعذّر تقييم شرطها")
LIMIT_EXCEEDED = define_message(
    "its condition exceeded the limit on list length or number size",
    "تجاوز شرطها الحد الأقصى لطول القائمة أو لحجم العدد",
)
WITH_ARGUMENT_TYPE = define_message(
    "{problem}; argument `{name}` is {actual}", "{problem}؛ نوع المُدخَل `{name}` هو {actual}"
)
ALSO_MISSING = define_message(
    "argument `{name}` is missing and {remaining}", "المُدخَل `{name}` مفقود، و{remaining}"
)

# Values of `expected` and `actual`.
STRING = define_message("a string", "نص")
NUMBER = define_message("a number", "عدد")
BOOLEAN = define_message("a boolean", "قيمة منطقية")
LIST = define_message("a list", "قائمة")
OBJECT = define_message("an object", "كائن")
NULL = define_message("null", "قيمة فارغة")
TIMESTAMP = define_message("a timestamp", "طابع زمني")
DURATION = define_message("a duration", "مدة")
OTHER_TYPE = define_message("another type", "نوع آخر")
COLLECTION = define_message("a list or an object", "قائمة أو كائن")
SIZED = define_message("a string, a list or an object", "نص أو قائمة أو كائن")
