"""The notes with which a dry run explains each rule."""

from mizan.core.catalog import define_message

CONDITION_TRUE = define_message("`{condition}` is true.", "الشرط `{condition}` متحقق.")
CONDITION_FALSE = define_message("`{condition}` is false.", "الشرط `{condition}` غير متحقق.")
DECIDES_ON_UNCERTAIN_FACT = define_message(
    "It decides all the same, on a fact that may be about to be set.",
    "ومع ذلك فهي التي تقرر، بناءً على حقيقة قد تثبت قريبًا.",
)
CASE_MISMATCH = define_message(
    "It names the tool in another letter case, and so does not admit it.",
    "تذكر اسم الأداة بحالة أحرف مختلفة، فلا تسمح بها.",
)
CHARGE = define_message("It takes {amount} of {limit}.", "يستهلك {amount} من الحد: {limit}.")
POSSIBLE_GRANT = define_message("It may grant `{fact}`.", "قد يمنح `{fact}`.")
