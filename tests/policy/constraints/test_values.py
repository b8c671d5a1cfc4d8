import pytest

from mizan import Constraint, ConstraintError, constrain
from mizan.policy.constraints.violations import SEVERITIES

ARABIC = {"script": "ar", "transliteration_allowed": False}
EGYPTIAN = "أنا عايز أحجز أوضة دلوقتي مش بكرة"
STRICT = {"dialect_expected": "gulf", "dialect_enforcement": "strict"}
VERB = {"slot_type": "action_verb"}
LEMMA = {"canonicalization": "lemma", "canonical_form_required": True}

PRE_CALL_CASES = [
    ("الرياض", ARABIC, [], True),
    ("2026-05-04", ARABIC, [], True),
    ("رحلة SV1020", ARABIC, [], True),
    ("London", ARABIC, ["SCRIPT_VIOLATION"], False),
    ("Riyadh", ARABIC, ["SCRIPT_VIOLATION", "TRANSLITERATION_VIOLATION"], False),
    ("Riyadh", {"script": "ar"}, ["SCRIPT_VIOLATION"], False),
    (
        "Riyadh",
        ARABIC | {"mode": "advisory"},
        ["SCRIPT_VIOLATION", "TRANSLITERATION_VIOLATION"],
        True,
    ),
    ("Riyadh", ARABIC | {"script": "latn"}, [], True),
    ("Omar Al-Harbi", {"transliteration_allowed": False}, ["TRANSLITERATION_VIOLATION"], False),
    ("abi a7jez", {"transliteration_allowed": False}, ["TRANSLITERATION_VIOLATION"], False),
    ("abdomen", {"transliteration_allowed": False}, [], True),
    ("Jeddah airport", {"transliteration_allowed": False}, ["TRANSLITERATION_VIOLATION"], False),
    ("Burj Khalifa", ARABIC | {"script": "latn"}, [], True),
    ("تطبيق iOS على Wi-Fi بوزن 5 kg", ARABIC, [], True),
    ("مدينة Riyadh,12211", {"script": "ar"}, ["SCRIPT_VIOLATION"], False),
    ("إلى AlRiyadh", {"script": "ar"}, ["SCRIPT_VIOLATION"], False),
    ("\ufffd\ufffd", {"script": "ar"}, ["SCRIPT_VIOLATION"], False),
    ("mp3", {"transliteration_allowed": False}, [], True),
    ("ملف\u202egnp", {}, ["SCRIPT_VIOLATION"], False),
    (EGYPTIAN, {"dialect_expected": "egy", "dialect_enforcement": "strict"}, [], True),
    (EGYPTIAN, {"dialect_expected": "gulf"}, ["DIALECT_DRIFT"], True),
    (EGYPTIAN, STRICT, ["DIALECT_DRIFT"], False),
    ("غرفة في فندق", STRICT | {"dialect_expected": "maghrebi"}, ["DIALECT_DRIFT"], True),
    ("الرياض", STRICT | {"slot_type": "named_entity"}, [], True),
    ("الحجوزات", LEMMA, [], True),
    ("ضصثقفغ", LEMMA, ["CANONICALIZATION_REQUIRED"], False),
    ("book", LEMMA, ["CANONICALIZATION_REQUIRED"], False),
    ("احجز", VERB, [], True),
    ("احجز محمد 12 الرياض", VERB, ["FREE_TEXT_OVERFLOW"], True),
    ("ضصثقفغ", {"morphologically_productive": True}, ["MORPH_CANONICALIZATION_FAILURE"], True),
    ("قال", VERB, [], True),
    ("إقامة", VERB, ["MORPH_AMBIGUITY"], True),
    ("أشوف", VERB, ["MORPH_AMBIGUITY", "BACKEND_DISAGREEMENT"], True),
]
POST_CALL_CASES = [
    ("الرياض", "no_surface_corruption", {"value": "الرِّياض"}, []),
    ("الرياض", "no_surface_corruption", "تم الحجز في الرياض.", []),
    ("مطار الملك خالد", "no_surface_corruption", "وصلت إلى مطار الملك خلد اليوم", []),
    (
        "الرياض",
        "no_surface_corruption",
        {"value": "جدة", "x": "الرياض"},
        ["SURFACE_CORRUPTION_POST_CALL"],
    ),
    ("الرياض", "no_surface_corruption", "Booked: Ø§Ù„Ø±ÙŠØ§Ø¶", ["SURFACE_CORRUPTION_POST_CALL"]),
    ("ا" * 100, "no_surface_corruption", {"value": "ا" * 95}, []),
    ("ا" * 100, "no_surface_corruption", {"value": "ا" * 94}, ["SURFACE_CORRUPTION_POST_CALL"]),
    ("الرياض", "script_match", {"trip": {"value": "جدة"}}, []),
    ("الرياض", "script_match", {"trip": {"value": "Riyadh"}}, ["SURFACE_CORRUPTION_POST_CALL"]),
    (EGYPTIAN, "dialect_preserve", f"تم استلام طلبك التالي: {EGYPTIAN}", []),
    (EGYPTIAN, "dialect_preserve", "أريد أن أحجز غرفة الآن وليس غدا", ["DIALECT_FLATTEN"]),
    ("احجز", "root_preserve", "تم الحجز", []),
    ("احجز", "root_preserve", "تم الإلغاء", ["ROOT_DRIFT"]),
]


@pytest.mark.parametrize(("value", "spec", "codes", "ok"), PRE_CALL_CASES)
def test_pre_call_violations(value, spec, codes, ok):
    record, result = constrain(value, spec)
    assert [violation.code for violation in result.violations] == codes
    assert (record.stage, record.ok, result.ok) == ("constrain", ok, ok)
    assert value not in str(record.to_dict())


@pytest.mark.parametrize(("value", "contract", "returned", "codes"), POST_CALL_CASES)
def test_post_call_violations(value, contract, returned, codes):
    _, result = constrain(value, {"post_call_contract": [contract]}, result=returned)
    assert [violation.code for violation in result.violations] == codes


def test_the_cases_cover_all_eleven_codes():
    seen = {code for case in PRE_CALL_CASES for code in case[2]} | {
        c for case in POST_CALL_CASES for c in case[3]
    }
    assert seen == SEVERITIES.keys()
    assert len(seen) == 11


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("none", "الكتبُ ٣"),
        ("normalized", "الكتب 3"),
        ("lemma", "كتاب 3"),
        ("root_pattern", "كتب:فعل 3"),
    ],
)
def test_canonical_forms(kind, form):
    assert constrain("الكتبُ ٣", Constraint(canonicalization=kind))[1].canonical == form


def test_the_hint_prefers_the_users_spelling():
    assert '"جده"' in constrain("Jeddah", ARABIC, said="احجز لجده بكرة")[1].hint
    assert '"جدة"' in constrain("Jeddah", ARABIC)[1].hint
    assert "كيف" not in constrain("coffee", ARABIC, said="كيف أطلب قهوة")[1].hint
    assert "السلام" not in constrain("Salma", ARABIC, said="السلام عليكم")[1].hint
    assert "do not translate" in constrain("Oslo", ARABIC)[1].hint


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"scripts": "ar"}, "Did you mean 'script'"),
        ({"script": "AR"}, "Did you mean 'ar'"),
        ({"transliteration_allowed": "false"}, "must be true or false"),
        ({"post_call_contract": ["root"]}, "post_call_contract"),
        ({"mode": None}, "mode"),
        ("ar", "must be a mapping"),
    ],
)
def test_invalid_spec_error_names_the_problem(spec, expected_message):
    with pytest.raises(ConstraintError, match=expected_message):
        constrain("x", spec)
