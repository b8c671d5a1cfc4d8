"""The console and the report in Chromium."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode
from playwright.sync_api import expect, sync_playwright

from integrations_tests.langgraph_agents.harness import (
    ScriptedChatModel,
    build_graph,
    build_refund_calls,
    invoke_agent,
)
from mizan.adapters.langgraph import wrap_tools
from mizan.cli import main
from tests.helpers import call, outcomes, record
from tests.servers.console.server import MARKUP, Console

pytestmark = pytest.mark.browser


@pytest.fixture
def page(needs):
    chromium = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.set_default_timeout(15_000)
        page.page_errors, page.request_urls = [], []
        page.on("pageerror", page.page_errors.append)
        page.on(
            "console",
            lambda message: (
                "Content Security" in message.text and page.page_errors.append(message.text)
            ),
        )
        page.on("request", lambda request: page.request_urls.append(request.url))
        yield page
        browser.close()
    assert page.page_errors == []


@pytest.fixture
def console(page):
    with Console() as console:
        page.goto(f"{console.url}/approvals")
        page.get_by_label("Your token").fill(console.token["approver"])
        page.keyboard.press("Enter")
        expect(page.get_by_text("No call is waiting")).to_be_visible()
        yield console
    external_urls = [url for url in page.request_urls if not url.startswith(console.url)]
    assert [url for url in external_urls if not url.endswith("/mizan-report.html")] == []


def test_a_running_agents_call_is_approved_in_the_page_and_runs_once(console, page):
    paid = []

    @tool
    def refund(amount: float) -> str:
        """Refund an amount."""
        paid.append(amount)
        return "done"

    tools = wrap_tools([refund], guard=console.guard, wait=30)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(
            invoke_agent,
            build_graph(ScriptedChatModel(turns=[build_refund_calls(900)]), ToolNode(tools)),
        )
        card = page.get_by_role("article")
        expect(card).to_contain_text("Refunds over 500 need a person.")
        expect(card.locator(".exact")).to_have_text("amount900.0")
        assert paid == []
        card.get_by_role("textbox").fill("Checked.")
        page.keyboard.press("Enter")  # which must not press a button
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("p.status.approved, p.status.spent")).to_be_visible()
        future.result(20)
    assert (paid, outcomes(console.guard)) == ([900], [None, "ok"])
    assert list(console.guard.receipts())[-1]["approval"]["decisions"][0]["by"] == "the-approver"


def test_live_update_preserves_layout_and_input(console, page):
    first, second = (
        call(console.guard, "refund", {"amount": n}).decision.approval_id for n in (600, 700)
    )
    field = page.locator(f"#{second} textarea")
    field.fill("لم يُدفع")
    original_box = field.bounding_box()
    console.guard.approvals.approve(first, by="another")
    call(console.guard, "refund", {"amount": 800})
    expect(page.locator(f"#{first}").get_by_role("button", name="Approve")).to_be_disabled()
    expect(page.get_by_role("article")).to_have_count(3)
    assert field.bounding_box() == original_box
    page.locator(f"#{second}").get_by_role("button", name="Reject").click()
    expect(page.get_by_text("It will not run.")).to_be_visible()
    assert "لم يُدفع" in call(console.guard, "refund", {"amount": 700}).message


@pytest.mark.parametrize("language", ["en", "ar"])
def test_markup_is_escaped_and_pages_fit_mobile_viewport(console, page, language):
    guard, hidden = console.guard, f"{MARKUP}\u202e\u200b"
    with guard.run(MARKUP, user=MARKUP) as run:
        record(guard, MARKUP, {MARKUP: hidden}, MARKUP, agent=MARKUP, model=MARKUP)
        approval_id = call(guard, "wire", {MARKUP: [hidden]}).decision.approval_id
        guard.approvals.approve(approval_id, by=MARKUP, comment=MARKUP)
        run.check_answer(f"I have refunded order A-12345. {MARKUP}")
    assert main(["report", "--payloads", "--lang", language]) == 0
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{console.url}/runs?lang={language}")
    paths = [
        "/",
        "/approvals",
        f"/approvals/{approval_id}",
        "/approvals?status=all",
        "/runs",
        "/receipts",
    ]
    paths += [
        page.locator("td a").get_attribute("href"),
        *(f"/receipts/{r['receipt_id']}" for r in run.receipts),
    ]

    def check_page(label):
        assert MARKUP in page.locator("main").inner_text(), label
        assert page.evaluate(
            "[window.ran, document.querySelectorAll('main img, main script').length]"
        ) == [None, 0]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, label
        assert page.locator("html").get_attribute("dir") == {"en": "ltr", "ar": "rtl"}[language]

    for path in paths:
        page.goto(console.url + path)
        check_page(path)
    page.goto(f"{console.url}/approvals")
    expect(page.locator(".exact .unseen")).to_have_text(["U+202E", "U+200B"])
    page.goto(f"{console.url}/try")
    page.locator("[name=tool]").fill("refund")
    page.locator("[name=args]").fill('{"amount": 900}')
    page.locator("main button").click()
    expect(page.locator("section.held")).to_contain_text("Refunds over 500")
    page.goto(Path("mizan-report.html").absolute().as_uri())
    check_page("the report")


def test_mobile_viewport_shows_exact_arguments(console, page):
    nested = {"iban": "SA0380000000608010167519"}
    for _ in range(14):
        nested = {"details": [nested]}
    args = {"note": "حساب 1111 ٢٢٢٢ 3333", "to": "supp\u043ert@bank.example", "n": 10**29, **nested}
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{console.url}/approvals/{call(console.guard, 'wire', args).decision.approval_id}")
    assert page.get_by_role("button", name="Approve").bounding_box()["height"] < 60
    box = page.get_by_text("SA038").bounding_box()
    assert (box["height"] < 90, box["x"] + box["width"] < 390) == (True, True)
    x_positions = page.locator(".exact bdo").evaluate(
        """(digits) => [0, 5, 10].map((at) => {
            const range = new Range();
            range.setStart(digits.firstChild, at), range.setEnd(digits.firstChild, at + 4);
            return range.getBoundingClientRect().x;
        })"""
    )
    assert x_positions == sorted(x_positions)
    expect(page.locator(".exact .unseen")).to_have_text("\u043e U+043E")
    expect(page.locator(".exact")).to_contain_text(str(10**29))


def test_approval_page_updates_live_and_reports_late_vote(console, page):
    guard = console.guard
    with guard.run("one"):
        record(guard, "search")
        approval_id = [call(guard, "refund", {"amount": 900}) for _ in range(9)][
            -1
        ].decision.approval_id
        page.goto(f"{console.url}/approvals/{approval_id}")
        expect(page.locator(".timeline li")).to_contain_text(["search", "Times: 9"])
        guard.approvals.approve(approval_id, by="another")
        expect(page.get_by_role("button", name="Approve")).to_be_disabled()
        record(guard, "refund", {"amount": 900})
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("p.status.spent")).to_contain_text("handed to the tool")
    expect(page.locator(".votes")).to_contain_text("objected, too late")
    console.tokens.revoke("the-approver")
    expect(page.get_by_label("Your token")).to_be_visible(timeout=15_000)


def test_deciding_one_call_preserves_comment_on_another(console, page):
    first, second = (call(console.guard, "wire", {"n": n}).decision.approval_id for n in (1, 2))
    page.locator(f"#{second} textarea").fill("Asked the bank.")
    page.locator(f"#{first}").get_by_role("button", name="Reject").click()
    expect(page.get_by_text("It will not run.")).to_be_visible()
    expect(page.locator(f"#{second} textarea")).to_have_value("Asked the bank.")


def test_switching_language_or_theme_preserves_input(console, page):
    approval_id = call(console.guard, "wire").decision.approval_id
    page.locator(f"#{approval_id} textarea").fill("Asked the bank.")
    page.locator(".to-dark").click()
    expect(page.locator("html.dark textarea")).to_have_value("Asked the bank.")
    page.goto(f"{console.url}/try")
    page.locator("[name=tool]").fill("refund")
    page.locator("[name=args]").fill('{"amount": 900}')
    page.get_by_role("link", name="العربية").click()
    expect(page.locator("html[lang=ar] [name=args]")).to_have_value('{"amount": 900}')
    expect(page.locator("[name=tool]")).to_have_value("refund")
