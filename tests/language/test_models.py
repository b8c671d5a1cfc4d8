from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mizan.language import analyses, analyze, detect_dialect, is_arabizi
from mizan.language.models import DATA_DIRECTORY
from mizan.language.sounds import find_arabic_spelling
from tests.helpers import output_of


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("msa", "هل يمكنني أن أعرف لماذا لم يصل القطار الذي حجزته؟"),
        ("gulf", "وش السالفة؟ أبغى أغير الحجز الحين"),
        ("egy", "أنا عايز أعرف القطر هيوصل إمتى دلوقتي"),
        ("lev", "شو صار بالحجز؟ بدي غيرو هلق"),
        ("maghrebi", "بغيت نعرف علاش التران ديالي تعطل بزاف"),
    ],
)
def test_distinct_dialect_has_high_confidence(label, text):
    assert detect_dialect(text).label == label
    assert detect_dialect(text).confidence >= 0.75


@pytest.mark.parametrize("text", ["الرياض", "محمد أحمد", "فندق", "مطار الملك خالد", "شكرا"])
def test_shared_words_have_low_confidence(text):
    assert detect_dialect(text).confidence < 0.75


def test_text_with_no_arabic_has_no_dialect():
    assert detect_dialect("Hello 123") == ("unknown", 0)


@pytest.mark.parametrize(
    "text", ["abgha a7jez ghorfa", "ana 3ayez ashoof el 7esab", "shu baddak", "wach rak labas"]
)
def test_arabizi_is_detected(text):
    assert is_arabizi(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "mp3",
            "h264",
            "b2b",
            "i18n",
            "utf8",
            "sha256",
            "s3",
            "k8s",
            "x86_64",
            "w3c",
            "3d",
            "2fa",
        ),
        *(
            "py3k",
            "web3",
            "ec2",
            "7zip",
            "A7",
            "llama3",
            "9f3a",
            "Kafka",
            "Jakarta",
            "Ghana",
            "user_7a3b",
            "SV1020",
            "log4j",
            "3rd",
            "5pm",
            "ipv6",
        ),
        *("", "الرياض", "Book a table for 7", "Je voudrais un café", "a7med@example.com"),
    ],
)
def test_identifiers_and_other_languages_are_not_arabizi(text):
    assert not is_arabizi(text)


@pytest.mark.parametrize(
    ("word", "lemma", "root", "pattern"),
    [
        ("والمكتوبات", "مكتوب", "كتب", "مفعول"),
        ("يكتبون", "كتب", "كتب", "فعل"),
        ("بِاسْتِخْدَامِهَا", "استخدام", "خدم", "استفعال"),
        ("قالوا", "قال", "قول", "فعل"),
        ("الاتصالات", "اتصال", "وصل", "افتعال"),
        ("Riyadh", "Riyadh", None, None),
    ],
)
def test_a_word_is_analysed(word, lemma, root, pattern):
    assert analyze(word)[:3] == (lemma, root, pattern)


def test_newspaper_word_accuracy():
    lines = Path(__file__).with_name("words.txt").read_text(encoding="utf-8").splitlines()[1:]
    results = [(analyze(word), lemma, root) for word, lemma, root in map(str.split, lines)]
    assert sum(analysis.lemma == lemma for analysis, lemma, _ in results) > 0.95 * len(results)
    assert sum(analysis.root == root for analysis, _, root in results) > 0.95 * len(results)


@given(st.text() | st.text(st.characters(min_codepoint=0x621, max_codepoint=0x64A), max_size=9))
def test_any_text_is_accepted(text):
    assert 0 <= detect_dialect(text).confidence <= 1
    assert sum(analysis.score for analysis in analyses(text)) <= 1.000001
    assert is_arabizi(text) in (True, False)


@pytest.mark.parametrize(
    ("latin", "text", "expected"),
    [
        ("Riyadh", "أريد رحلة للرياض غدا", "الرياض"),
        ("Cairo", "كيف الجو بالقاهره؟", "القاهره"),
        ("Thursday", "احجز يوم الخميس", "الخميس"),
        ("Manchester", "أريد فندقا في مانشستر", "مانشستر"),
        ("Badr Al-Qahtani", "حول المبلغ إلى بدر القحطاني اليوم", "بدر القحطاني"),
        ("Manchester", "أريد فندقا في جدة", None),
    ],
)
def test_the_users_spelling_is_found(latin, text, expected):
    assert find_arabic_spelling(text, latin) == expected


def test_the_models_are_small_and_load_on_first_use():
    assert sum(path.stat().st_size for path in DATA_DIRECTORY.iterdir()) < 5_000_000
    code = """
        import sys
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        from mizan.language import detect_dialect, in_script
        in_script("الرياض", "ar")
        print([name for name in opened if "language/data" in name or "simplemma" in name])
        detect_dialect("الرياض")
        print([name.rpartition("/")[2] for name in opened if "language/data" in name])
    """
    assert output_of(code).splitlines() == ["[]", "['dialect.json.xz']"]
