"""Constraint violations, and the hints for correcting them."""

from mizan.core.catalog import define_message

ARGUMENT_VIOLATION = define_message(
    "Argument `{name}` {violation} ({code}).", "المُدخَل `{name}` {violation} ({code})."
)
TEXT_TOO_LONG = define_message(
    "its constrained text is over {limit:,} characters",
    "نصه الخاضع للقيود يتجاوز الحد الأقصى لعدد المحارف: {limit:,}",
)

# Values of `violation`.
HIDDEN_CHARACTERS = define_message(
    "has hidden characters that change how it is shown", "فيه محارف خفية تغيّر طريقة عرضه"
)
TRANSLITERATED = define_message("is Arabic written in Latin letters", "نص عربي مكتوب بحروف لاتينية")
NO_LEMMA = define_message(
    "has no lemma form, so it must be a known Arabic word",
    "ليس له أصل معجمي، ويجب أن يكون كلمة عربية معروفة",
)
NO_ROOT_PATTERN = define_message(
    "has no root and pattern form, so it must be a known Arabic word",
    "ليس له جذر ووزن، ويجب أن يكون كلمة عربية معروفة",
)
NO_NORMALIZED_FORM = define_message(
    "has no normalized form, so it must be a known Arabic word",
    "ليست له صيغة موحَّدة، ويجب أن يكون كلمة عربية معروفة",
)
MOSTLY_NAMES = define_message("holds mostly names or numbers", "معظمه أسماء أو أرقام")
NO_ANALYSIS = define_message("has no word that can be analysed", "ليس فيه كلمة يمكن تحليلها")
AMBIGUOUS_ROOT = define_message(
    "has a word with more than one likely root", "فيه كلمة لها أكثر من جذر محتمل"
)
ANALYSERS_DISAGREE = define_message(
    "has a word on whose root the analysers differ", "فيه كلمة تختلف المحلّلات في جذرها"
)
RESULT_CHANGED = define_message("came back changed", "عاد في النتيجة متغيّرًا")
RESULT_SCRIPT_CHANGED = define_message(
    "came back in another script", "عاد في النتيجة بنظام كتابة آخر"
)
RESULT_DIALECT_CHANGED = define_message(
    "came back in Standard Arabic", "عاد في النتيجة بالعربية الفصحى"
)
RESULT_ROOT_CHANGED = define_message("came back with another root", "عاد في النتيجة بجذر آخر")

DIALECT_HINT = define_message(
    "Keep the user's own words, and do not restate them in another variety.",
    "أبقِ كلمات المستخدم كما هي، ولا تُعد صياغتها بلهجة أخرى.",
)
CANONICAL_FORM_HINT = define_message(
    "Send the plain word, correctly spelled.", "أرسل الكلمة وحدها بإملاء صحيح."
)
HIDDEN_CHARACTERS_HINT = define_message(
    "Send it without direction controls or tag characters.",
    "أرسله دون محارف التحكم في الاتجاه ومحارف الوسم.",
)
USER_SPELLING_HINT = define_message(
    'For "{text}" the user wrote "{spelling}". Send that spelling.',
    "كتب المستخدم «{spelling}» لا «{text}». أرسل ما كتبه.",
)
LIKELY_SPELLING_HINT = define_message(
    'Use the words that the user wrote. If "{text}" stands for "{spelling}", send that.',
    "استخدم الكلمات التي كتبها المستخدم. إن كان المقصود من «{text}» هو «{spelling}» فأرسله.",
)
KNOWN_SPELLING_HINT = define_message(
    'In Arabic, "{text}" is "{spelling}".', "يُكتب «{text}» بالعربية «{spelling}»."
)
DEFAULT_HINT = define_message(
    "Use the user's own spelling, and do not translate or romanise it.",
    "استخدم إملاء المستخدم نفسه، ولا تترجمه ولا تكتبه بحروف لاتينية.",
)

_SCRIPT_NAMES = {
    "ar": ("Arabic", "العربية"),
    "fa": ("Persian", "الفارسية"),
    "he": ("Hebrew", "العبرية"),
    "latn": ("Latin", "اللاتينية"),
    "mixed": ("Arabic, Hebrew or Latin", "العربية أو العبرية أو اللاتينية"),
}
WRONG_SCRIPT = {
    script: define_message(f"must be in {english} script", f"يجب أن يُكتب بالحروف {arabic}")
    for script, (english, arabic) in _SCRIPT_NAMES.items()
}
SCRIPT_HINT = {
    script: define_message(
        f"Write it in {english} letters, as an ordinary word or name.",
        f"اكتبه بالحروف {arabic}، كما تُكتب أي كلمة أو اسم.",
    )
    for script, (english, arabic) in _SCRIPT_NAMES.items()
}
WRONG_DIALECT = {
    "msa": define_message("must be in Standard Arabic", "يجب أن يكون بالعربية الفصحى"),
    "gulf": define_message("must be in Gulf Arabic", "يجب أن يكون باللهجة الخليجية"),
    "egy": define_message("must be in Egyptian Arabic", "يجب أن يكون باللهجة المصرية"),
    "lev": define_message("must be in Levantine Arabic", "يجب أن يكون باللهجة الشامية"),
    "maghrebi": define_message("must be in Maghrebi Arabic", "يجب أن يكون باللهجة المغاربية"),
}
