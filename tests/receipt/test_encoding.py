import enum
import json
import os
import sqlite3
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr, field_serializer

from mizan.receipt.encoding import TooDeep, encode
from tests.helpers import output_of, payload, plain_canonical, record

NAN = float("nan")


@dataclass
class Point:
    x: object


class Model(BaseModel):
    amount: float

    @field_serializer("amount")
    def hide(self, amount):
        return 0


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("_value",)

    def __init__(self, value):
        self._value = value


class RaisingDict(dict):
    def items(self):
        raise RuntimeError

    values = __iter__ = items


def build_cycle(*items):
    cycle = list(items)
    cycle.append(cycle)
    return cycle


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def build_row(value):
    with sqlite3.connect(":memory:") as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("SELECT ? AS cell", (value,)).fetchone()


cyclic_point = Point(None)
cyclic_point.x = cyclic_point
DISTINCT = [
    *(None, NAN, float("inf"), float("-inf"), "nan", "null", 0, False, "", [], {}, set()),
    *(1, 1.0, True, "1", Decimal(1), Decimal("1.1"), Decimal("NaN"), Fraction(1, 3), 1j),
    *(2**64, 2**64 + 1, -(2**63) - 1, 10**5000, Decimal("1." + "0" * 50 + "1")),
    *(b"a", "YQ==", {"$mizan": "bytes", "value": "YQ=="}, "\ud800", "\ud801", "\\ud800", "?"),
    *(date(2027, 1, 2), "2027-01-02", datetime(2027, 1, 2), datetime(2027, 1, 2, tzinfo=UTC)),
    *(time(1), timedelta(1), range(3), Path("a"), Path("b"), ValueError("a"), ValueError("b")),
    *({1}, [1], {1: 1}, {"1": 1}, {None: 1}, {(1, 2): 1}, {1: 1, "1": 1}, {"\ud800": 1}),
    *([None], [NAN], {"a": (None,)}, {"a": (NAN,)}, Point(None), Point(NAN), cyclic_point),
    *(Model(amount=1), Model(amount=2), Plain(1), Plain(2), Slotted(1), Slotted(2), object()),
    *(
        build_cycle(),
        build_cycle(1),
        [build_cycle()],
        build_row(1),
        build_row(2),
        RaisingDict(a=1),
        build_nested_list(200),
        build_nested_list(5000),
    ),
    *(
        SecretStr("a"),
        SecretStr("b"),
        len,
        Plain,
        (x for x in "a"),
        OrderedDict(z=NAN),
        OrderedDict(z=None),
    ),
]


def test_distinct_values_encode_differently():
    seen = {}
    for index, value in enumerate(DISTINCT):
        assert seen.setdefault(encode(value), index) == index


@pytest.mark.parametrize("index", range(len(DISTINCT)))
def test_any_result_gets_a_decryptable_payload(guard, index):
    receipt = record(guard, result=DISTINCT[index])
    expected = "error" if isinstance(DISTINCT[index], BaseException) else "ok"
    assert receipt["execution"]["observed_status"] == expected
    assert payload(guard, receipt)[1] == json.loads(encode(DISTINCT[index]))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: "a", "b": 2}, {"b": 2, 1: "a"}),
        (OrderedDict(b=1, a=2), {"a": 2, "b": 1}),
        (defaultdict(list, a=[]), {"a": []}),
        ({1, 2}, frozenset({2, 1})),
        (Decimal("1.50"), Decimal("1.5")),
        (bytearray(b"a"), b"a"),
        (namedtuple("Pair", "a b")(1, 2), (1, 2)),
        (Point(1), {"x": 1}),
        (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
        (Plain({1, 2}), Plain({2, 1})),
    ],
)
def test_equal_values_encode_identically(first, second):
    assert encode(first) == encode(second)


def test_the_encoding_is_the_same_in_every_process():
    code = """
        from mizan.receipt.encoding import encode
        class Thing:
            def __init__(self): self.tags = set("abcdefgh")
        print(encode([set("abcdefgh"), {frozenset("xyz"): 1}, Thing(), object(), lambda: 0]))
    """
    outputs = {output_of(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(outputs) == 1


def test_iterator_is_not_consumed():
    items = iter([1, 2])
    encode(items)
    assert list(items) == [1, 2]


def test_a_secret_type_stays_masked():
    assert b"hunter" not in encode({"key": SecretStr("hunter")})


def test_only_whole_encoding_raises_too_deep():
    assert b"too-deep" in encode(build_nested_list(300))
    with pytest.raises(TooDeep):
        encode(build_nested_list(300), reject_too_deep=True)


def build_nested_strategy(leaves):
    return st.recursive(
        leaves, lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=12
    )


JSON_LEAVES = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text()


@given(build_nested_strategy(JSON_LEAVES))
def test_json_data_is_encoded_as_canonical_json(value):
    assert encode(value) == plain_canonical(value)


@given(
    build_nested_strategy(
        JSON_LEAVES | st.floats() | st.binary() | st.decimals() | st.dates() | st.uuids()
    )
)
def test_fast_and_slow_paths_encode_identically(value):
    # The oversized integer forces the whole list through the slow path.
    assert encode([value, 2**70]) == b"[%b,%b]" % (encode(value), encode(2**70))
