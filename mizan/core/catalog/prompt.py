"""The messages of preflight."""

from mizan.core.catalog import define_message

CONTRADICTION_QUESTION = define_message(
    'The request says both "{first}" and "{second}". Which do you mean?',
    "في الطلب تعارض بين «{first}» و«{second}». أيهما تقصد؟",
)
