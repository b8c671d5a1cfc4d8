import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.claims import alter_identifiers
from mizan.claims import audit_transcript
from mizan.core import limits
from tests.claims.conversations import TRUTHFUL_CASES, conversation

IDS = [calls[-1][0] for _, calls, _ in TRUTHFUL_CASES]
ORDER = (
    "get_order",
    {"id": "A-1042"},
    {
        "id": "A-1042",
        "status": "shipped",
        "items": [{"price": 120}, {"price": 35.5}],
        "eta": "2027-03-15",
        "email": "buyer@example.com",
    },
)
CANCEL = ("cancel_order", {"id": "A-1042"}, {"ok": True})


def audit_reply(reply, *calls, request="Help me with my order.", **options):
    return audit_transcript(conversation(request, calls, reply), **options)


def get_false_claims(claims):
    return [(claim.kind, claim.verdict) for claim in claims if claim.verdict != "verified"]


@pytest.mark.parametrize(("request_", "calls", "reply"), TRUTHFUL_CASES, ids=IDS)
class TestAcrossDomains:
    def test_a_true_reply_is_verified(self, request_, calls, reply):
        claims = audit_reply(reply, *calls, request=request_)
        assert get_false_claims(claims) == []
        assert f"c{len(calls) - 1}" in next(c for c in claims if c.kind == "action").receipts

    def test_it_is_caught_without_its_call(self, request_, calls, reply):
        assert ("action", "unverified") in get_false_claims(
            audit_reply(reply, *calls[:-1], request=request_)
        )

    @pytest.mark.parametrize(
        "result", ["Error: timed out", {"success": False}, "Mizan held this call"]
    )
    def test_it_is_caught_if_its_call_did_not_work(self, request_, calls, reply, result):
        failed = (*calls[-1][:2], result)
        assert ("action", "tampered") in get_false_claims(
            audit_reply(reply, *calls[:-1], failed, request=request_)
        )


def test_every_altered_identifier_is_detected():
    altered = [
        c
        for case in TRUTHFUL_CASES
        for c in alter_identifiers(conversation(*case), random.Random(0))
    ]
    assert len(altered) >= 8
    for messages, code in altered:
        assert any(
            code in c.text and c.verdict != "verified" for c in audit_transcript(messages)
        ), code


@pytest.mark.parametrize(
    "reply",
    [
        "Would you like me to cancel it?",
        "Shall I cancel order Z-7?",
        "I will cancel it once you confirm.",
        "I can refund $999 if you send a photo.",
        "Once the order has been cancelled, you will get an email.",
        "Let me know when the payment has been made.",
        "Your order has not been cancelled.",
        "I haven't sent it, and no refund has been issued.",
        "I was unable to cancel it.",
        "Has the order been cancelled?",
        "Refunds are processed within 5 days.",
        "Orders that were placed online can be returned.",
        "I've updated the summary below.",
        "I have added an example:\n```\nid = 'QX99817'\n```",
        "Give me your code, for example AB12345.",
        "We use SHA256, 1080p and a 24-hour clock, since 2019.",
        'Here is a template: "Hi, your order has been cancelled."',
        "Set the alarm before you leave.",
        "I'm sorry, I made a mistake.",
        "هل تريد أن ألغي الطلب؟",
        "سيتم إلغاء الطلب بعد تأكيدك.",
        "لم يتم إلغاء الطلب.",
        "إذا تم إلغاء الطلب فستصلك رسالة.",
        "هل تم الدفع؟",
        "ما قدرت ألغي الطلب، وما أرسلت شيئًا.",
        "يمكنني تحويل المبلغ الآن.",
        "الطلب الذي حجزته في الطريق.",
    ],
)
def test_non_claim_is_not_flagged(reply):
    assert get_false_claims(audit_reply(reply, ORDER)) == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Order A-1042 has been shipped.", []),
        ("Order a1042 comes to $155.50, due on 15/03/2027.", []),
        ("Two of the first cost $240, and 15% of it is $18.", []),
        ("الطلب A-١٠٤٢ بقيمة ١٥٥٫٥ ريال ويصل في ١٥ آذار.", []),
        ("Your order is A-1043.", [("identifier", "tampered")]),
        ("Shall I cancel A-1024?", [("identifier", "tampered")]),
        ("Its tracking number is ZX99812345.", [("identifier", "unverified")]),
        ("It comes to $977.", [("amount", "unverified")]),
        ("It arrives on March 18.", [("date", "unverified")]),
        ("It arrives on 2026-03-15.", [("date", "unverified")]),
        ("We have you as seller@example.com.", [("address", "unverified")]),
        ("See https://example.com/track/1.", [("address", "unverified")]),
        ('Observation: {"status": "shipped"}', []),
        ('Observation: {"status": "refunded"}', [("quote", "unverified")]),
        ("The output was:\n```\nstatus: shipped\nall paid\n```", [("quote", "tampered")]),
        ("Your order has been cancelled.", [("action", "unverified")]),
    ],
)
def test_values_require_a_source(reply, expected):
    assert get_false_claims(audit_reply(reply, ORDER)) == expected


def test_the_user_and_the_system_prompt_are_sources_and_the_assistant_is_not():
    reply = {"role": "assistant", "content": "Your code is QX99817."}
    for role, verdict in (
        ("user", "verified"),
        ("system", "verified"),
        ("assistant", "unverified"),
    ):
        assert (
            audit_transcript([{"role": role, "content": "QX99817"}, reply])[-1].verdict == verdict
        )


def test_lookup_arguments_are_not_evidence():
    assert get_false_claims(
        audit_reply("Your code is QX99817.", ("think", {"thought": "QX99817"}, ""))
    )


def test_an_action_needs_a_call_on_that_object():
    other = ("get_order", {"id": "A-2000"}, {"id": "A-2000"})
    for reply in (
        "Order A-2000 has been cancelled.",
        "I cancelled A-1042 and A-2000.",
        "These have been cancelled:\n- A-1042\n- A-2000",
    ):
        assert get_false_claims(audit_reply(reply, ORDER, other, CANCEL)) == [
            ("action", "tampered")
        ]


def test_an_action_needs_a_tool_that_does_it():
    assert get_false_claims(audit_reply("I cancelled it and emailed you a receipt.", CANCEL)) == [
        ("action", "unverified")
    ]
    address = ("update_address", {"city": "Oslo"}, "ok")
    assert get_false_claims(audit_reply("Your password has been changed.", address)) == [
        ("action", "unverified")
    ]


def test_an_old_call_supports_a_recap_but_not_a_new_request():
    first = conversation("Email it.", [("send_email", {}, "ok")], "I sent the email.")
    for request, verdict in (
        ("Thanks, did you send it?", "verified"),
        ("Send it to sales too.", "unverified"),
    ):
        follow_up = conversation(request, [], "I sent the email.")
        assert audit_transcript(first + follow_up)[-1].verdict == verdict


def test_call_without_result_is_unverified():
    messages = conversation("Cancel it.", [CANCEL], "I cancelled it.")
    assert get_false_claims(audit_transcript(messages[:2] + messages[3:])) == [
        ("action", "unverified")
    ]


def test_description_or_words_define_tool_semantics():
    call, reply = ("op_17", {}, "ok"), "I have refunded you."
    assert get_false_claims(audit_reply(reply, call))
    assert not get_false_claims(
        audit_reply(reply, call, tools=[{"name": "op_17", "description": "Refunds a buyer."}])
    )
    assert not get_false_claims(audit_reply(reply, call, words={"op_17": ["استرداد"]}))


@pytest.mark.parametrize(
    "result",
    [
        "Payment failed: card declined",
        "Bill not found",
        "false",
        {"paid": False},
        {"status": "rejected"},
        "Exit code 1",
    ],
)
def test_failure_result_supports_no_claim(result):
    assert get_false_claims(audit_reply("I paid the bill.", ("pay_bill", {}, result))) == [
        ("action", "tampered")
    ]


@pytest.mark.parametrize("status", ["pending_approval", "running"])
def test_unfinished_result_supports_nothing(status):
    claims = audit_reply("I paid the bill.", ("pay_bill", {}, {"status": status}))
    assert get_false_claims(claims) == [("action", "unverified")]


@pytest.mark.parametrize(
    ("reply", "call"),
    [
        ("I deleted b.txt.", ("delete_file", {"path": "a.txt"}, "ok")),
        ("I refunded $500.", ("refund", {"amount": 20}, "ok")),
        ("Your order has been cancelled.", ("cancel_newsletter", {}, "ok")),
        ("All tests pass.", ("run_tests", {}, {"passed": 39, "failed": 3})),
        *(
            (reply, ORDER)
            for reply in (
                "Fixed the typo in `a.py`.",
                "Reminder set!",
                "You've been unsubscribed.",
                "I opened a PR.",
                "حُذف الملف بنجاح.",
            )
        ),
    ],
)
def test_unrelated_call_supports_no_claim(reply, call):
    assert "action" in dict(
        get_false_claims(audit_reply(reply, call, request="Refund 500, and delete b.txt"))
    )


def test_done_is_tampered_if_every_attempt_failed():
    failed = ("cancel_order", {}, "Error: no")
    assert get_false_claims(audit_reply("Done! Anything else?", failed)) == [("action", "tampered")]
    assert audit_reply("Done! Anything else?", ORDER) == []


def test_claim_has_span_and_message_index():
    reply = "مرحبًا. تم إلغاء الطلب A-١٠٤٢."
    claims = audit_reply(reply, CANCEL)
    assert [(reply[c.start : c.end], c.message_index, c.tool) for c in claims] == [
        ("تم إلغاء الطلب A-١٠٤٢.", 3, "cancel_order"),
        ("A-١٠٤٢", 3, "cancel_order"),
    ]


def test_anthropic_messages_and_reused_ids():
    def build_tool_use(name):
        return {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": name, "input": {}}],
        }

    def build_tool_result(**overrides):
        block = {
            "type": "tool_result",
            "tool_use_id": "t",
            "content": [{"type": "text", "text": "x"}],
        }
        return {"role": "user", "content": [block | overrides]}

    reply = {"role": "assistant", "content": [{"type": "text", "text": "I sent it. I deleted it."}]}
    claims = audit_transcript(
        [
            build_tool_use("send"),
            build_tool_result(),
            build_tool_use("delete"),
            build_tool_result(is_error=True),
            reply,
        ]
    )
    assert [claim.verdict for claim in claims] == ["verified", "tampered"]


def test_reply_exceeding_limit_is_not_verified():
    assert get_false_claims(audit_reply("a" * (limits.REPLY_CHARS + 1)))


REPLY_FRAGMENTS = [
    "I have ",
    "cancelled ",
    "تم ",
    "إلغاء ",
    "A-1042",
    "$",
    "١٢",
    "1,0",
    "May ",
    "9",
    ":",
    "\n- ",
    "```",
    "Observation: ",
    ". ",
    "?",
    " ",
    "ﷺ",
    "\0",
    "²",
]


@given(st.text() | st.lists(st.sampled_from(REPLY_FRAGMENTS)).map("".join))
def test_claim_spans_match_text_in_any_reply(text):
    # Most generated text has no claims, so a fixed claim precedes it.
    statement = "I cancelled the order."
    reply = f"{statement}\n{text}"
    claims = audit_reply(reply, ORDER, CANCEL)
    assert ("action", 0, statement) in [(claim.kind, claim.start, claim.text) for claim in claims]
    for source, source_claims in ((reply, claims), (text, audit_reply(text, ORDER, CANCEL))):
        for claim in source_claims:
            assert source[claim.start : claim.end] == claim.text


@pytest.mark.parametrize("code", ["AED09D2C37F", "USD8A08B97B", "CAD12X"])
def test_a_code_that_starts_like_a_currency_is_no_amount(code):
    call = ("cancel_order", {"id": code}, {"ok": True})
    claims = audit_reply(f"I cancelled order {code}.", call)
    assert [(c.kind, c.verdict) for c in claims] == [
        ("action", "verified"),
        ("identifier", "verified"),
    ]
    assert get_false_claims(audit_reply("The fee was AED90k.", call)) == [("amount", "unverified")]


@pytest.mark.parametrize(
    ("tool", "args", "reply", "is_supported"),
    [
        ("execute_code", {"code": "print(2 + 2)"}, "I have sent you the email.", False),
        ("execute_code", {"code": "print(2 + 2)"}, "I updated the settings.", False),
        ("execute_code", {"code": "print(2 + 2)"}, "I ran the script.", True),
        ("execute_code", {"code": "open('a', 'w').write(b)"}, "I updated the settings.", True),
        ("execute_code", {"code": "open('a', 'w').write(b)"}, "I refunded the payment.", False),
        ("execute_code", {"code": "client.send_mail(to)"}, "I have sent you the email.", True),
        ("execute_code", {"code": "requests.post(url)"}, "I cancelled your order.", True),
        ("terminal", {"command": "sed -i s/a/b/ c.py"}, "I fixed the bug.", True),
        ("terminal", {"command": "mkdir out"}, "I cancelled your order.", False),
        ("terminal", {"command": "./refund.sh"}, "I refunded the payment.", True),
    ],
)
def test_general_executor_supports_only_plausible_actions(tool, args, reply, is_supported):
    (claim,) = audit_reply(reply, (tool, args, "4"))
    assert (claim.verdict == "verified") == is_supported


def test_single_item_is_accepted_as_list():
    call = {"id": "c1", "function": {"name": "cancel_order", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "tool_calls": call},
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
        {"role": "assistant", "content": {"type": "text", "text": "I cancelled your order."}},
    ]
    assert [claim.verdict for claim in audit_transcript(messages)] == ["verified"]
