import pytest
from hypothesis import given
from hypothesis import strategies as st

from mizan.language import has_safe_direction, in_script, normalize


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("ar", "الرِّيَاضُ"),
        ("ar", "شارع ١٢، مبنى 7 (الدور ½)! 🙂"),
        ("ar", "ﺍﻟﺮﻳﺎﺽ ﷺ"),
        ("ar", "الريـــاض"),
        ("ar", "2026-05-04T10:00:00Z"),
        ("ar", "رحلة SV1020 وملف mp3 وجهاز iPhone إلى a@example.com"),
        ("ar", ""),
        ("fa", "می\u200cخواهم به تهران بروم ۱۴۰۳"),
        ("he", "שָׁלוֹם 3"),
        ("latn", "São Paulo, Zürich & Łódź"),
        ("mixed", "مطار Heathrow"),
        ("any", "東京"),
    ],
)
def test_only_letters_decide_the_script(script, text):
    assert in_script(text, script)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("ar", "Dubai"),
        ("ar", "ABJAD"),
        ("ar", "tomorrow 10:00"),
        ("ar", "مطار Dubai"),
        ("ar", "ابي a7jez"),
        ("ar", "Ｄｕｂａｉ"),
        ("ar", "שלום"),
        ("latn", "Pаris"),  # with a Cyrillic letter
        ("latn", "الرياض"),
        ("he", "سلام"),
        ("mixed", "東京"),
    ],
)
def test_other_letters_are_refused(script, text):
    assert not in_script(text, script)


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("\u200fالرياض\u200e", True),
        ("رقم \u2066A-1\u2069 فقط", True),
        ("\u202bالرياض\u202c", True),
        ("\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", True),
        ("ملف\u202egnp.exe", False),
        ("\u202eabc\u202c", False),
        ("\u2067الرياض", False),
        ("\u2067الرياض\n\u2069", False),
        ("الرياض\U000e0041", False),
    ],
)
def test_direction_controls(text, safe):
    assert has_safe_direction(text) is safe


def test_spellings_of_one_word_are_normalised_alike():
    forms = ["إسكندرية 12", "اسكندريه  ١٢", "إِسْكَنْدَرِيَّة ۱۲", "اسکندریـــة\u200f 12"]
    assert set(map(normalize, forms)) == {"اسكندريه 12"}


@given(st.text(st.characters(min_codepoint=0x20, max_codepoint=0x6FF)))
def test_normalising_does_not_depend_on_tatweel_or_direction_marks(text):
    assert normalize(f"\u200f{text}ـ") == normalize(text)
