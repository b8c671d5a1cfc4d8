import ast
import re
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path
from string import Formatter

import pytest

from mizan import Guard
from mizan.core.catalog import checks, claims, policy, rules
from mizan.core.catalog.translation import MESSAGE_FIELDS, load_catalog, translate_message
from mizan.core.decision import build_error_decision
from mizan.policy.result import Charge

ROOT = Path(__file__).parents[2]
CATALOG = load_catalog()


def list_fields(template):
    return [field for _, field, _, _ in Formatter().parse(template) if field is not None]


def fill_template(template, values):
    parts = Formatter().parse(template)
    return "".join(literal + values.get(field, "") for literal, field, _, _ in parts)


def iter_argument_literals(function, index, keyword):
    """Yield the location and text of each string literal that is passed as that argument."""
    for path in sorted([*ROOT.glob("mizan/**/*.py"), *ROOT.glob("adapters/**/*.py")]):
        source = path.read_text("utf-8")
        if f"{function}(" not in source or path.parent.name == "conformance":
            continue
        for call in ast.walk(ast.parse(source)):
            if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == function:
                keywords = [item.value for item in call.keywords if item.arg == keyword]
                for argument in (*call.args[index : index + 1], *keywords):
                    for node in ast.walk(argument):
                        text = node.value if isinstance(node, ast.Constant) else None
                        if isinstance(text, str) and re.search(r"\w \w|\w\.$", text):
                            yield f"{path.relative_to(ROOT)}:{node.lineno}", text


def test_both_languages_have_the_same_fields():
    for english, arabic in CATALOG.items():
        assert set(list_fields(english)) == set(list_fields(arabic)), english
        assert re.search("[ء-ي]", arabic), english


def test_every_template_translates_to_its_own_arabic():
    for english, arabic in CATALOG.items():
        values = {field: f"value-{index}" for index, field in enumerate(list_fields(english))}
        english_values = values | dict.fromkeys(MESSAGE_FIELDS, policy.NO_USER)
        arabic_values = values | dict.fromkeys(MESSAGE_FIELDS, CATALOG[policy.NO_USER])
        text = fill_template(english, english_values)
        assert translate_message(text, "ar") == fill_template(arabic, arabic_values)
        assert translate_message(text, "en") == text


@pytest.mark.parametrize(
    ("function", "index", "keyword"),
    [("Decision", 2, "reason"), ("HoldReason", 1, "reason"), ("build_violation", 1, "message")],
)
def test_no_reason_is_a_literal_sentence(function, index, keyword):
    assert dict(iter_argument_literals(function, index, keyword)) == {}


def test_every_failed_operation_is_in_the_catalog():
    literals = iter_argument_literals("build_error_decision", 0, "operation")
    assert {location: text for location, text in literals if text not in CATALOG} == {}


def test_failed_operation_is_translated_and_its_detail_is_not():
    decision = build_error_decision("record this call", OSError("disk full"))
    expected = "تعذّر على ميزان تسجيل هذا الاستدعاء. OSError: disk full"
    assert translate_message(decision.full_reason, "ar") == expected


def test_joined_sentences_are_translated_separately():
    sentences = [policy.SHADOW_HOLD, checks.SQL_DROP, "Ask Sara. Or Omar.", claims.ACTION_MISSING]
    expected = " ".join(CATALOG.get(sentence, sentence) for sentence in sentences)
    assert translate_message(" ".join(sentences), "ar") == expected


def test_missing_facts_are_translated_and_the_rule_reason_is_not():
    rule = {"id": "r", "tool": "t", "action": "allow", "requires": "A & B & C", "reason": "Log in."}
    guard = Guard({"rules": [rule]})
    with guard.run():
        reason = guard.check("t").reason
    expected = "القاعدة `r` تشترط `A & B & C`، وتفتقر هذه الجلسة إلى `A` و`B` و`C`. Log in."
    assert translate_message(reason, "ar") == expected


@pytest.mark.parametrize(
    ("measure", "maximum", "per", "window", "english", "arabic"),
    [
        ("calls", "1", "run", None, "1 call per run", "استدعاء واحد لكل جلسة"),
        ("calls", "3", "all", 60, "3 calls in all in 1m", "3 من الاستدعاءات إجمالًا خلال 1m"),
        ("sum", "2.5", "user", None, "a sum of 2.5 per user", "مجموع قدره 2.5 لكل مستخدم"),
    ],
)
def test_limit_description_is_translated(measure, maximum, per, window, english, arabic):
    description = Charge("r", measure, Decimal(1), Decimal(maximum), per, window).describe()
    assert (description, translate_message(description, "ar")) == (english, arabic)


def test_quoted_identifier_is_never_translated():
    reason = rules.RULE_BLOCKS.format(rule_id="1 call")
    assert "`1 call`" in translate_message(reason, "ar")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Refunds over 500 need a person.",
        "Once per user",
        "No calls",
        "Only a manager is left.",
        "At most 3 calls per user",
        "Rule `a` is about refunds.",
        "Rule `a` does not accept the call: its condition met a wrong type.",
        "Mizan could not tell whose call this is.",
        "{rule_id} {0} {}.  Two spaces.\nA new line. ",
        "المبالغ الكبيرة تحتاج إلى موافقة.",
    ],
)
def test_unknown_text_is_unchanged(text):
    assert translate_message(text, "ar") == text


@pytest.mark.parametrize(
    "unit", [". ", "Rule `a` ", "`a` and ", "1 per run in ", "x; argument `a` is ", "Rule `a` b. "]
)
@pytest.mark.parametrize("length", [1000, 7900, 5_000_000])
def test_translation_time_is_bounded_on_repetitive_text(unit, length):
    text = unit * (length // len(unit)) + "1"
    start = time.process_time()
    translate_message(text, "ar")
    assert time.process_time() - start < 1


def test_evaluating_a_call_imports_neither_translation_nor_diagnostics():
    script = """
import sys, mizan
rule = {"tool": "t", "when": "args.n > 1", "action": "hold"}
mizan.Guard({"rules": [rule]}).check("t", {"n": 2})
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "mizan.core.catalog.policy" in modules
    assert not {"mizan.core.catalog.translation", "mizan.policy.condition_diagnostics"} & {*modules}
