import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mizan.core.limits import FORMULA_CHARS, FORMULA_DEPTH
from mizan.logic import atoms, check_proof, is_fact_name, parse, prove


@pytest.mark.parametrize(
    ("plain", "bracketed"),
    [
        ("~a & b | c => d <=> e", "((((~a) & b) | c) => d) <=> e"),
        ("a <=> b => c | d & ~e", "a <=> (b => (c | (d & (~e))))"),
        ("a=>b=>c", "a => (b => c)"),
        ("~a", "a => false"),
        ("a <=> b", "(a => b) & (b => a)"),
    ],
)
def test_precedence(plain, bracketed):
    assert parse(plain) == parse(bracketed)


@pytest.mark.parametrize("name", ["a", "_x1", "مُوَافَقَة", "می\u200cخواهم", "已验证", "सत्यापित"])
def test_names_in_any_script(name):
    assert is_fact_name(name)
    assert atoms(parse(f"~{name}&true=>false")) == {name}
    assert check_proof(prove("ok", [name, f"{name}=>ok"]))


@pytest.mark.parametrize(
    "name", ["", "1a", "a b", " a", "a-b", "a\n", "true", "False", "AND", "\u200ca", "a\u202e", 1]
)
def test_invalid_fact_names(name):
    assert not is_fact_name(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a->b", "at character 2: write '=>' in place of '->'"),
        ("a <-> b", "write '<=>'"),
        ("a && b", "write '&'"),
        ("a || b", "write '|'"),
        ("a=>!b", "at character 4: write '~'"),
        ("a and b", "write '&'"),
        ("not a", "write '~'"),
        ("a∧b", "at character 2: write '&'"),
        ("a => False", "write 'false'"),
        ("", "but the formula ends"),
        ("a &", "at character 4: expected a fact name"),
        ("a b", "at character 3: expected '&'"),
        ("a & (b", "at character 5: this '(' is never closed"),
        ("a)", "at character 2: this ')' closes nothing"),
        ("args.x", "at character 5: unexpected '.'"),
        ("a <=> b <=> c", "needs parentheses"),
    ],
)
def test_syntax_errors_give_position_and_cause(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse(text)


@pytest.mark.parametrize(("before", "after"), [("(", ")"), ("~", ""), ("a => ", "")])
def test_the_nesting_limit(before, after):
    deepest = before * FORMULA_DEPTH + "a" + after * FORMULA_DEPTH
    assert atoms(parse(deepest)) == {"a"}
    with pytest.raises(ValueError, match="nested more than"):
        parse(before + deepest + after)


def test_the_length_limit():
    assert atoms(parse("a" * FORMULA_CHARS))
    with pytest.raises(ValueError, match="longer than"):
        parse("a" * (FORMULA_CHARS + 1))


@given(st.text("ab1 ~&|()<=>-!.\u064e\u200c", max_size=12) | st.text(max_size=5))
def test_any_text_parses_whole_or_is_a_value_error(text):
    try:
        formula = parse(text)
    except ValueError as error:
        assert str(error).startswith("at character")
    else:
        assert atoms(formula) == set(re.sub(r"<=>|=>|[~&|()]", " ", text).split()) - {
            "true",
            "false",
        }
