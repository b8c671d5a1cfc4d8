import csv
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from mizan import Guard, chain_sink, jsonl_sink
from mizan.tooling.html.words import load_phrases
from tests.helpers import call, record, sql

MARKUP = '</style></bdi><script>alert(1)</script><img src=x onerror="alert(2)">'


class Page(HTMLParser):
    def __init__(self, path="mizan-report.html"):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data if self.lasttag != "style" else ""


@pytest.fixture
def populated_guard(guard):
    with guard.run("محادثة") as run:
        record(guard, MARKUP, {MARKUP: "PRIVATE\u202e"}, "نتيجة خاصة", agent=MARKUP)
        record(guard, "refund", {"amount": 900})
        run.check_answer("I have refunded your order.")
    return guard


def test_status_comes_first_then_trust_charts_and_runs(database, populated_guard, cli):
    assert cli("report").status == 0
    text = Page().text
    order = [
        "The record is verified",
        "Trust is 0.0%",
        "Over time",
        "By tool",
        "محادثة",
        "False claim",
    ]
    assert sorted(order, key=text.index) == order
    assert "PRIVATE" not in text
    assert "refunded" not in text


@pytest.mark.parametrize("language", ["en", "ar"])
def test_markup_is_escaped_and_no_resource_is_fetched(populated_guard, cli, language):
    cli("report", "--payloads", "--lang", language, "--out", "page.html")
    page = Page("page.html")
    assert MARKUP in page.text
    assert "PRIVATEU+202E" in page.text
    assert "نتيجة خاصة" in page.text
    assert not page.tags & {"script", "img", "link", "a"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert Path("page.html").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("UPDATE receipts SET document = replace(document, 'blocked', 'allowed')", 1),
        ("DELETE FROM receipts WHERE seq = 2", 1),
    ],
)
def test_tampered_log_is_reported_as_failed(populated_guard, cli, change, status):
    cli("checkpoint", "--out", "note")
    sql(change)
    assert cli("report", "--checkpoint", "note").status == status
    assert "failed verification" in Page().text
    assert "is verified" not in Page().text


@pytest.mark.parametrize(
    ("sink", "secret", "status", "expected_text"),
    [
        (chain_sink, "s", 0, "is verified"),
        (chain_sink, "", 0, "Not verified"),
        (chain_sink, "wrong", 2, "failed verification"),
        (jsonl_sink, "s", 0, "may be missing"),
        (jsonl_sink, "wrong", 2, "failed verification"),
    ],
)
def test_file_status_depends_on_sink_and_secret(
    sink, secret, status, expected_text, cli, monkeypatch
):
    record(Guard(secret="s", sink=sink("log")))
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", secret)
    assert cli("report", "log").status == status
    assert expected_text in Page("log.html").text
    assert cli("report", "log", "--out", "log").status == 1


def test_a_long_log_keeps_what_needs_attention(guard, cli, monkeypatch):
    monkeypatch.setattr("mizan.core.limits.REPORT_RUNS", 3)
    monkeypatch.setattr("mizan.core.limits.REPORT_STEPS", 12)
    failed = call(guard, outcome="error", run_id="run-0").receipt
    for n in range(100):
        record(guard, run_id=f"run-{n // 10}")
    cli("report")
    text = Page().text
    assert re.findall(r"run-\d", text) == ["run-9", "run-8", "run-0"]
    assert text.count("rcpt_") == 12
    assert failed["receipt_id"] in text
    assert "Shown: 3 of 10" in text
    cli("report", "--run", "run-4")
    assert Page().text.count("rcpt_") == 10


def test_every_phrase_has_both_languages_with_same_placeholders():
    for english, arabic in load_phrases().values():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", arabic))
        assert re.search("[ء-ي]", arabic)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *(
            (name, f"'{name}")
            for name in ("=1+1", "+1", "-a", "@SUM(A1)", " =1", "＝1", "007", "1e5", "2027-01-04")
        ),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", "\\t=1"),
        ("a\r\n=1", "a\\r\\n=1"),
        ('بحث, "س"', 'بحث, "س"'),
    ],
)
def test_csv_export_escapes_spreadsheet_formulas(guard, cli, name, cell):
    record(guard, name, run_id=name, agent=name)
    assert cli("export", "--out", "log.CSV").status == cli("export", "--out", "log.CSV").status == 0
    assert Path("log.CSV").read_bytes().startswith(b"\xef\xbb\xbf")
    with Path("log.CSV").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["seq"], row["tool"], row["run_id"], row["agent"]) == ("0", cell, cell, cell)
    assert cli("export", "--format", "csv").out.encode() == Path("log.CSV").read_bytes()
