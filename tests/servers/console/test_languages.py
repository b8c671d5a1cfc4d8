import html
import re
from pathlib import Path

import pytest

from tests.helpers import call, record
from tests.servers.console.server import MARKUP, Console

WRONG_TYPE = {
    "en": "does not accept the call: `args.amount` must be a number, got a string.",
    "ar": "الاستدعاء: النوع المطلوب في `args.amount` هو عدد، والموجود نص.",
}
HELD = {"en": "Rule `wires` holds this call.", "ar": "تعلّق القاعدة `wires` هذا الاستدعاء."}
FALSE_CLAIM = {"en": "No call did this.", "ar": "لم ينفّذ أي استدعاء ذلك."}
CONDITION_TRUE = {"en": "`args.amount > 500` is true.", "ar": "الشرط `args.amount > 500` متحقق."}


def extract_text(page):
    return html.unescape(re.sub("<[^>]*>", "", page))


def fetch_text(console, path, **query):
    response = console.get(path, **query)
    assert response.status_code == 200
    return extract_text(response.text)


@pytest.mark.parametrize("language", ["en", "ar"])
def test_reasons_appear_in_the_page_language(console, cli, language):
    guard = console.guard
    with guard.run("chat") as run:
        record(guard, "refund", {"amount": "900"})
        call(guard, "wire")
        call(guard, "refund", {"amount": 900})
        run.check_answer("I have cancelled your booking.")
    cli("report", "--lang", language, "--out", "report.html")
    report = extract_text(Path("report.html").read_text())
    # An approver would also see the message to the model, which stays in English.
    timeline = fetch_text(console, "/run", role="viewer", id="chat", lang=language)
    for text in (timeline, report):
        for reason in (WRONG_TYPE, HELD, FALSE_CLAIM):
            assert [key for key in reason if reason[key] in text] == [language]
        assert "Refunds over 500 need a person." in text
    assert HELD[language] in fetch_text(console, "/approvals", lang=language)
    receipt_id = run.receipts[0]["receipt_id"]
    assert WRONG_TYPE[language] in fetch_text(console, f"/receipts/{receipt_id}", lang=language)
    assert WRONG_TYPE["en"] in console.get(f"/api/receipts/{receipt_id}").text

    form = {"tool": "refund", "args": '{"amount": 900}'}
    dry_run = console.send_request("approver", "POST", f"/try?lang={language}", data=form)
    assert f"{CONDITION_TRUE[language]} Refunds over 500" in extract_text(dry_run.text)


def test_arabic_reason_isolates_identifiers_and_escapes_user_text():
    rule = {"id": "pay-1", "tool": "pay", "action": "allow", "requires": "Ready", "reason": MARKUP}
    with Console(policy={"rules": [rule]}) as console:
        with console.guard.run("chat"):
            record(console.guard, "pay")
        page = console.get("/run", id="chat", lang="ar").text
    assert '<bdi dir="rtl">القاعدة `<bdi>pay-1</bdi>` تشترط `<bdi>Ready</bdi>`' in page
    assert "<img src=x" not in page
    assert MARKUP in extract_text(page)
