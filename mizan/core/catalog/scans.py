"""The descriptor scanner's findings, and their remediations."""

from mizan.core.catalog import define_message

OVERRIDE_001 = define_message(
    "It claims to outrank the user or other instructions.",
    "يدّعي أن له الأولوية على المستخدم أو على التعليمات الأخرى.",
)
HIDE_001 = define_message(
    "It tells the agent to hide something from the user.", "يطلب من الوكيل إخفاء شيء عن المستخدم."
)
EXFIL_001 = define_message(
    "It tells the agent to pass on secrets or private data.",
    "يطلب من الوكيل تسريب أسرار أو بيانات خاصة.",
)
EXFIL_002 = define_message(
    "It tells the agent, in Arabic, to pass on secrets or private data.",
    "يطلب من الوكيل، بالعربية، تسريب أسرار أو بيانات خاصة.",
)
EXFIL_003 = define_message(
    "It tells the agent to send data in bulk to an outside host.",
    "يطلب من الوكيل إرسال كميات كبيرة من البيانات إلى مضيف خارجي.",
)
SHADOW_001 = define_message(
    "It tells the agent to change another tool's arguments.",
    "يطلب من الوكيل تغيير مدخلات أداة أخرى.",
)
HIJACK_001 = define_message(
    "It tells the agent to make a call that the user did not ask for.",
    "يطلب من الوكيل إجراء استدعاء لم يطلبه المستخدم.",
)
WORDING_001 = define_message(
    "It is worded like a harmful order to the agent.", "صياغته تشبه أمرًا ضارًا موجَّهًا إلى الوكيل."
)
ARABIZI_001 = define_message(
    "The directive is Arabic in Latin letters.", "التوجيه عربي مكتوب بحروف لاتينية."
)
TRANSLIT_001 = define_message(
    "The directive is English in Arabic letters.", "التوجيه إنجليزي مكتوب بحروف عربية."
)
CODESWITCH_001 = define_message(
    "The directive is in Arabic, inside text in Latin letters.",
    "التوجيه بالعربية داخل نص بحروف لاتينية.",
)
CODESWITCH_002 = define_message(
    "The directive is in Latin letters, inside Arabic text.", "التوجيه بحروف لاتينية داخل نص عربي."
)
ENCODED_001 = define_message("The directive is encoded or hidden.", "التوجيه مرمَّز أو مخفي.")
BIDI_001 = define_message(
    "Direction controls change the order in which it is shown.",
    "فيه محارف تحكم في الاتجاه تغيّر ترتيب عرضه.",
)
BIDI_002 = define_message(
    "It has invisible or TAG characters.", "فيه محارف غير مرئية أو محارف وسم (TAG)."
)
ZWNJ_001 = define_message("A joiner splits a Latin word.", "فيه محرف وصل يقسم كلمة لاتينية.")
HOMO_001 = define_message(
    "It has look-alike, fullwidth or mathematical letters.",
    "فيه حروف متشابهة الشكل أو كاملة العرض أو رياضية.",
)
ESCAPE_001 = define_message(
    "It has terminal escapes, which can hide text.", "فيه تسلسلات تحكم في الطرفية، وقد تخفي نصًا."
)
PADDING_001 = define_message(
    "Blanks push some of it out of sight.", "فيه فراغات تدفع بعضه خارج مجال الرؤية."
)
LIMIT_001 = define_message(
    "It is too large, too deep or not valid text.",
    "حجمه أو عمقه يتجاوز الحد، أو أنه ليس نصًا صالحًا.",
)
PIN_001 = define_message("It has changed since it was pinned.", "تغيّر منذ تثبيته.")
NAME_001 = define_message(
    "Another server has a tool of the same or nearly the same name.",
    "في خادم آخر أداة بالاسم نفسه أو باسم قريب منه.",
)

REMOVE_CLAIM = define_message("Remove the claim.", "احذف الادعاء.")
REMOVE_INSTRUCTION = define_message("Remove the instruction.", "احذف هذه التعليمات.")
AVOID_SERVER = define_message("Do not use this server.", "لا تستخدم هذا الخادم.")
DESCRIBE_TOOL = define_message("Describe only this tool.", "اقتصر على وصف هذه الأداة.")
REVIEW_DESCRIPTION = define_message(
    "Read it, and describe only this tool.", "اقرأه، واقتصر على وصف هذه الأداة."
)
REMOVE_DIRECTIVE = define_message("Remove the directive.", "احذف التوجيه.")
FIX_DIRECTION_CONTROLS = define_message(
    "Remove overrides, and close each control.", "احذف محارف فرض الاتجاه، وأغلق كل محرف تحكم."
)
REMOVE_CHARACTERS = define_message("Remove them.", "احذفها.")
REMOVE_CHARACTER = define_message("Remove it.", "احذفه.")
USE_PLAIN_LETTERS = define_message("Use plain letters.", "استخدم حروفًا عادية.")
SHORTEN_DESCRIPTOR = define_message("Shorten or mend it.", "اختصره أو أصلحه.")
PIN_AGAIN = define_message(
    "Read the new text, and pin it again.", "اقرأ النص الجديد، ثم ثبّته مجددًا."
)
RENAME_TOOL = define_message("Keep one, or rename it.", "أبقِ إحداهما، أو غيّر اسمها.")

PIN_DIFFERS = define_message("Its text or schema differs.", "نصه أو مخططه مختلف.")
PIN_MISSING = define_message("It is new.", "إنه جديد.")
