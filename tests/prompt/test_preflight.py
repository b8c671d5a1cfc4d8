import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mizan import Contradicted, Guard, MizanError, PreflightContext, preflight
from mizan.core import limits
from mizan.prompt import reverse
from tests.helpers import payload, record

CONTEXT = PreflightContext(
    now=datetime(2026, 5, 4, 10),  # a Monday
    timezone="Asia/Riyadh",
    referents={"her": "Mona", "it": "A-1", "the usual place": "Gate 4", "هي": "منى", "هو": "خالد"},
    defaults={"city": "Jeddah", "المدينة": "جدة"},
    contradiction_predicates=[("book", "cancel"), ("احجز", "ألغ")],
)


def strip_annotations(text):
    parts = text.split(" [")
    return parts[0] + "".join(part.partition("]")[2] for part in parts[1:])


@pytest.mark.parametrize(
    "output",
    [
        "Fly TOMORROW [2026-05-05], not the day after tomorrow [2026-05-06].",
        "tomorrow's [2026-05-05] flight, 2 weeks ago [2026-04-20], in three days [2026-05-07]",
        "next Monday [2026-05-11], last Friday [2026-05-01], next month [2026-06]",
        "on Thursday [next 2026-05-07; last 2026-04-30], a week from tomorrow [2026-05-12]",
        "in an hour [2026-05-04T11:00+03:00]",
        "احجز غداً [2026-05-05] وبعد بكرة [2026-05-06] للغد [2026-05-05]",
        "قبل ٣ أيام [2026-05-01]، بعد أسبوعين [2026-05-18]، امبارح [2026-05-03]",
        "الخميس الجاي [2026-05-07]، الشهر الماضي [2026-04]، باجر [2026-05-05]",
        "١٥ رمضان ١٤٤٧هـ [2026-03-04, 1447-09-15 AH]",
        "عيد الأضحى القادم [2026-05-27, 1447-12-10 AH]",
        "on 1 Ramadan [next 2027-02-08, 1448-09-01 AH]",
        "Send it [A-1] to her [Mona] at the usual place [Gate 4].",
        "أرسلها [منى] وله [خالد] وهي [منى]",
        # These inputs must not change.
        "Here is the item for the IT desk, with other things.",
        'Print "tomorrow", `today` and https://example.com/today/it',
        "every Monday, on Friday May 8, the next week, the last Friday of June",
        "بغداد، في اليوم التالي، بعد يومين من الوصول، بعد شهر رمضان، كل يوم خميس",
        "٣٠ شعبان ١٤٤٧، ١٥ رمضان 2020",
        "ارفع الحد الحالي، بعد ساعة وربع، ذكرني بالموعد قبل يوم، ثاني يوم عيد الأضحى",
        "إلى محمد رمضان 20 ريال، المدير العام الحالي، حول 100 درهم إلى أبها، ما هي الحالة؟",
        "half an hour ago, in 1 hour 30 minutes, twenty two days ago, I ran 100 km in 3 days",
        "المدرسه وجه الله فواكه فهم",
    ],
)
def test_restore(output):
    assert preflight(strip_annotations(output), CONTEXT).output == output
    assert preflight(output, CONTEXT).output == output


def test_placeholders_are_filled():
    text = "To {city}, <city>, @City, {{ city }} و{المدينه}; not {other}, a@city.com or `{city}`"
    filled = "To Jeddah, Jeddah, Jeddah, Jeddah وجدة; not {other}, a@city.com or `{city}`"
    assert preflight(text, CONTEXT).output == filled


def test_date_uses_user_time_zone():
    late = PreflightContext(now=datetime(2026, 5, 4, 22, tzinfo=UTC), timezone="Asia/Riyadh")
    assert preflight("today", late).output == "today [2026-05-05]"
    assert (
        preflight("اليوم", replace(late, hijri=True)).output == "اليوم [2026-05-05, 1447-11-18 AH]"
    )


def test_hour_offset_is_exact_across_daylight_saving():
    context = PreflightContext(now=datetime(2026, 3, 29, 0, 30), timezone="Europe/London")
    assert preflight("in an hour", context).output == "in an hour [2026-03-29T02:30+01:00]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fly to Oslo. fly to  Oslo! Thanks.", "Fly to Oslo. Thanks."),
        ("Fly to Oslo. I like a window seat. Fly to Oslo.", "Fly to Oslo. I like a window seat."),
        ("أريد غرفة. أُريد غرفة.", "أريد غرفة."),
        ("احجز لها غدًا. احجز لها غدًا.", "احجز لها غدًا."),
        ("Open the door. Close the door. Open the door.", None),
        ("Order tea. Make two. Order coffee. Make two.", None),
        ("Use English. Switch to Arabic. Use English.", None),
        ("الأول أحمد. مقعد نافذة. والثاني سارة. مقعد نافذة.", None),
        ("Fly to Oslo. Pay by card. Fly to Oslo. Pay by card.", "Fly to Oslo. Pay by card."),
        ("Pay 10.5 now. Pay 10.50 now.", None),
        ("Remove A.txt. Remove a.txt.", None),
        ("Add another one. Add another one.", None),
        ("- milk.\n- milk.\npen,2\npen,2", None),
        ("```\nx.\nx.\n```", None),
    ],
)
def test_repeats(text, expected):
    assert preflight(text, CONTEXT).clean_output == (expected or text)


@pytest.mark.parametrize(
    ("text", "conflicts"),
    [
        ("Book the flight and cancel it.", True),
        ("Don't forget to book it. Cancel it.", True),
        ("Book it if possible. Cancel it.", True),
        ("Always use JSON. Never use JSON.", True),
        ("Send the report. Do not send the report.", True),
        ("احجز الرحلة وألغِها", True),
        ("أريدك أن تحجزها ثم الغيها لو سمحت", True),
        ("أرسل التقرير. لا ترسل التقرير.", True),
        ("ابعت الفلوس. متبعتش الفلوس.", True),
        ("Book the flight, and do not cancel it.", False),
        ("Check the cancellation policy of the booking.", False),
        ("Cancel the book order.", False),
        ("Book it if there is a seat, otherwise cancel it.", False),
        ("For Ali, add insurance. For Sara, do not add insurance.", False),
        ("What is your cancel policy? Book my flight.", False),
        ("Can you book it and cancel it?", True),
        ("Add insurance. Actually, don't add insurance.", True),
        ("Should I book or cancel?", False),
        ("Send it to Mona. Don't send it to Omar.", False),
        ('Send "a". Don\'t send "b".', False),
        ("احجز الرحلة ولا تلغها", False),
        ("ألغ الحجز", False),
        ("احجز الغرفة", False),
    ],
)
def test_contradictions(text, conflicts):
    result = preflight(text, CONTEXT)
    assert (result.ok, result.receipt.ok, result.contradiction is None) == (not conflicts,) * 3
    assert result.clean_output == text


REQUEST_FRAGMENTS = [
    *(
        "tomorrow",
        "it",
        "her",
        "{city}",
        "Fly there.",
        "book",
        "cancel",
        "not",
        "in 2 days",
        "next",
    ),
    *(
        "غدًا",
        "و",
        "أرسلها",
        "١٥",
        "رمضان",
        "أريد غرفة.",
        " ",
        " ",
        "\n",
        "\r\n",
        ". ",
        " [",
        "]",
        "`",
        '"',
    ),
    *("\u200f", "\u0651", "ﷺ", "İ", "\ud800", "\ufffc", "😀", "Monday", "الخميس", "بعد"),
]


@settings(max_examples=400)
@given(
    st.text()
    | st.lists(st.sampled_from(REQUEST_FRAGMENTS) | st.text(max_size=2), max_size=30).map("".join)
)
def test_both_steps_are_exactly_reversible(text):
    result = preflight(f"{text} {text}", CONTEXT)
    assert reverse(result.output, json.loads(json.dumps(result.trace))) == result.input
    assert (
        reverse(result.clean_output, [e for e in result.trace if e.stage == "balance"])
        == result.input
    )


def test_reverse_rejects_mismatched_output():
    with pytest.raises(ValueError, match="does not match"):
        reverse("something else", preflight("tomorrow", CONTEXT).trace)


def test_invalid_input_error_names_parameter():
    with pytest.raises(ValueError, match="`timezone` must be an IANA name"):
        PreflightContext(timezone="Riyadh")
    with pytest.raises(TypeError, match="pairs"):
        PreflightContext(contradiction_predicates=("on", "no"))
    with pytest.raises(MizanError, match="limit"):
        preflight("a" * (limits.PROMPT_CHARS + 1))


def test_guard_records_preflight_receipt(guard, cli):
    with guard.run(id="r-1") as run:
        result = guard.preflight("Pay her tomorrow.", CONTEXT)
        record(guard)
        with pytest.raises(Contradicted, match="Which do you mean") as refusal:
            guard.preflight("Book it. Cancel it.", CONTEXT)
    assert [r["kind"] for r in guard.receipts("r-1")] == ["preflight", "call", "preflight"]
    assert refusal.value.receipt["decision"]["action"] == "blocked"
    assert "Mona" not in json.dumps(run.receipts)
    request, stored = payload(guard, run.receipts[0])
    assert reverse(stored["output"], stored["trace"]) == request == result.input
    for command in (["verify-log"], ["log"], ["show", run.receipts[0]["receipt_id"]]):
        assert cli(*command, "--home", guard.home).status == 0


def test_shadow_mode_allows_contradiction(tmp_path):
    guard = Guard({"mode": "shadow"}, home=tmp_path)
    assert not guard.preflight("Book it. Cancel it.", CONTEXT).ok
    assert next(guard.receipts())["policy"]["would"] == "blocked"
