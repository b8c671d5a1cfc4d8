"""Date words in English, Standard Arabic and its dialects, in `normalize`d spelling."""

import re

from mizan.core.word_sets import build_word_set
from mizan.prompt.words import iter_clitic_variants


def _build_table(*rows: str, first: int = 0) -> dict[str, int]:
    """Map each word to the index of its row, starting at `first`. `_` stands for a space."""
    numbered = enumerate(rows, first)
    return {word.replace("_", " "): number for number, row in numbered for word in row.split()}


DAYS = _build_table(
    "day_before_yesterday اول_امس اول_من_امس قبل_امس امس_الاول اول_امبارح اول_مبارح قبل_البارحه "
    "اول_البارح اول_البارحه قبل_مبارح",
    "yesterday last_night امس الامس امبارح مبارح البارح البارحه لبارح",
    "today tonight this_morning this_afternoon this_evening اليوم الليله النهارده النهاردا انهارده "
    "اليوما",
    "tomorrow غدا الغد لغد بكره بكرا باكر باجر غدوه غدوا",
    "day_after_tomorrow بعد_غد بعد_الغد بعد_غدا بعد_بكره بعد_بكرا بعد_باكر بعد_باجر عقب_باجر "
    "عقب_باكر عقب_بكره بعد_غدوه",
    first=-2,
)
WEEKDAYS = _build_table(
    "monday الاثنين الاتنين التنين",
    "tuesday الثلاثاء الثلاثا التلات التلاتا",
    "wednesday الاربعاء الاربعا",
    "thursday الخميس",
    "friday الجمعه",
    "saturday السبت",
    "sunday الاحد",
)
DIRECTIONS = _build_table(
    "last الماضي الماضيه الفائت الفائته الفايت الفايته اللي_فات اللي_فاتت اللي_راح اللي_طاف",
    "this هذا هذه الحالي الحاليه الجاري",
    "next coming القادم القادمه المقبل المقبله الجاي الجايه اللي_جاي الياي",
    first=-1,
)
NUMBERS = _build_table(
    "a an one",
    "two",
    "three ثلاث ثلاثه تلات تلاته تلت",
    "four اربع اربعه",
    "five خمس خمسه",
    "six ست سته",
    "seven سبع سبعه",
    "eight ثمان ثماني ثمانيه تمن تمانيه",
    "nine تسع تسعه",
    "ten عشر عشره",
    "eleven احد_عشر",
    "twelve اثني_عشر",
    first=1,
) | {
    "fourteen": 14,
    "fifteen": 15,
    "خمسه عشر": 15,
    "twenty": 20,
    "عشرين": 20,
    "thirty": 30,
    "ثلاثين": 30,
}
UNITS = {
    word: (unit, size * (2 if word.endswith("ين") and word != "سنين" else 1))
    for unit, size, words in (
        ("minute", 1, "minute minutes دقيقه دقيقتين دقائق دقايق"),
        ("minute", 60, "hour hours ساعه ساعتين ساعات"),
        ("day", 1, "day days يوم يوما يومين ايام"),
        ("day", 7, "week weeks اسبوع اسبوعا اسبوعين اسابيع"),
        ("month", 1, "month months شهر شهرا شهرين اشهر شهور"),
        ("month", 12, "year years سنه سنتين سنوات سنين عام عاما عامين اعوام"),
    )
    for word in words.split()
}
PLURALS = build_word_set("دقائق دقايق ساعات ايام اسابيع اشهر شهور سنوات سنين اعوام")
PERIODS = {"week": "week", "الاسبوع": "week", "month": "month", "الشهر": "month"}
PERIODS |= dict.fromkeys(("year", "السنه", "العام"), "year")
HIJRI_MONTHS = _build_table(
    "محرم المحرم muharram",
    "صفر safar",
    "ربيع_الاول ربيع_اول rabi_al-awwal",
    "ربيع_الثاني ربيع_الاخر ربيع_ثاني rabi_al-thani rabi_al-akhir",
    "جمادي_الاولي جمادي_الاول jumada_al-awwal jumada_al-ula",
    "جمادي_الاخره جمادي_الاخر جمادي_الثانيه جمادي_الثاني jumada_al-thani jumada_al-akhirah",
    "رجب rajab",
    "شعبان shaban sha'ban shaaban",
    "رمضان ramadan",
    "شوال shawwal",
    "ذو_القعده ذي_القعده dhu_al-qadah dhul_qadah dhul-qadah",
    "ذو_الحجه ذي_الحجه dhu_al-hijjah dhul_hijjah dhul-hijjah",
    first=1,
)
FIRST = _build_table("اول الاول غره بدايه first")
FEASTS = {
    name: day
    for day, names in (
        ((10, 1), "عيد_الفطر eid_al-fitr eid_al_fitr"),
        ((12, 9), "يوم_عرفه day_of_arafah"),
        ((12, 10), "عيد_الاضحي eid_al-adha eid_al_adha"),
    )
    for name in _build_table(names)
}

NOUN_HOMONYMS = ("اليوم", "الليله", "باكر")
"""Date words that also mean "the day", "the night" and "early"."""
NOUN_PREFIX = re.compile(r"(?<!\S)(?:[وفبل]?(?:نفس|ذلك|تلك|سعر|وقت)|في) [وف]?$")
NOUN_SUFFIX = re.compile(
    " (?:التالي|السابق|الاول|الثاني|الثالث|الاخير|الواحد|الوطني|العالمي"
    "|الماضي|الذي|التي|اللي|نفس|بكم)"
)
_MONTHS = (
    "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|يناير|فبراير|مارس|ابريل|مايو|يونيو|يوليو|اغسطس|"
    f"سبتمبر|اكتوبر|نوفمبر|ديسمبر|كانون|شباط|اذار|نيسان|ايار|حزيران|تموز|ايلول|تشرين|{'|'.join(HIJRI_MONTHS)}"
)
NAMED_PERIOD = re.compile(rf" (?:ال(?!ساعه)|\d|{_MONTHS}|عرفه|عمل|غد|طويل)")
QUALIFIED = re.compile(
    rf" (?:\| )?(?:the |من |في )?(?:\d+(?:st|nd|rd|th|[/-]\d)|(?:\d+ )?(?:{_MONTHS})|الموافق|كل |"
    rf"الاسبوع|(?:{'|'.join(DIRECTIONS)}) )"
)
COUNT_PREFIX = re.compile(
    rf"(?<!\S)(?:half|(?:quarter|third) of|\w+ty|hundred|and|\d+|{'|'.join(UNITS)}) $"
)
PAST_TENSE = re.compile(
    r"\b(?!need|speed|feed|proceed)(?:\w\w+ed|ran|did|took|was|were|made|went|built|wrote)\b[^|]*$"
)
REMINDER_CUE = re.compile("(?:ذكر|نبه|تنبيه|تذكير|فكر|خبر|موعد)[^|]*$")
DAY_PREFIX = re.compile(r"(?:يوم|ايام|ليله|days? of|eve of) $")
DEFINITE_NOUN = re.compile(r"(?<!\S)[وبل]?ال\S+ $")
RECURRENCE = re.compile(r"(?<!\S)(?:[وف]?كل|every|each|ايام|اول|اخر)(?: يوم)? $")

_FIRST_WORDS = frozenset(
    words.split()[0]
    for table in (DAYS, WEEKDAYS, DIRECTIONS, NUMBERS, PERIODS, HIJRI_MONTHS, FIRST, FEASTS)
    for words in table
) | build_word_set("in on by for until شهر كمان منذ نهار")


def find_date_offsets(word: str) -> list[int]:
    """Return the offsets in `word` at which a date could start, after any clitics."""
    if word[0].isdigit():
        return [0]
    word = word.removesuffix("'s")
    forms = iter_clitic_variants(word)
    return [len(word) - len(form) for form in forms if form in _FIRST_WORDS and word.endswith(form)]
