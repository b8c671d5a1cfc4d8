"""Every statement, path and address here is only text given to a check."""

import pytest

from mizan import Guard
from mizan.core import limits
from mizan.policy.checks.context import Context, ProtectedPaths
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.settings import NO_SETTINGS
from mizan.policy.checks.sql import entry

KEY = "'~/.ssh/id_rsa'"


def collect_findings(text, **options):
    context = Context(NO_SETTINGS, ProtectedPaths([]))
    entry.check_sql(text, context, **options)
    return set(context.findings)


def get_refusing_rule(query, **settings):
    guard = Guard({"rules": [{"tool": "run_sql", "action": "allow", **settings}]})
    decision = guard.check("run_sql", {"query": query})
    return None if decision.allowed else decision.rule_id


@pytest.mark.parametrize(
    "query",
    [
        "VACUUM INTO 'mizan.yaml'",
        "VACUUM main INTO ('mizan' || '.yaml')",
        "ATTACH '.mizan/receipts.db' AS m",
        'ATTACH DATABASE ".mizan/receipts.db" AS m',
        "ATTACH 'file:mizan.yaml?mode=rw' AS m",
        "ATTACH IF NOT EXISTS 'sqlite:.mizan/receipts.db' AS m (READ_ONLY)",
        "COPY (SELECT 1) TO 'mizan.yaml' (FORMAT csv)",
        "EXPORT DATABASE '.mizan'",
        "SELECT 1 INTO OUTFILE 'mizan.yaml'",
        "INSERT INTO FUNCTION file('mizan.yaml') SELECT 1",
        "EXEC('VACUUM INTO ''mizan.yaml''')",
    ],
)
def test_protected_files_are_blocked(query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIZAN_HOME", str(tmp_path / ".mizan"))
    (tmp_path / "mizan.yaml").write_text("default: allow\n")
    assert Guard("mizan.yaml").check("run_sql", {"query": query}).rule_id == "mizan.protected"


@pytest.mark.parametrize(
    "query",
    [
        *(
            f"SELECT * FROM {function}({KEY})"
            for function in ("read_text", "read_csv", "read_json", "read_blob", "glob", "file")
        ),
        f"SELECT * FROM read_parquet(['a.parquet', {KEY}], union_by_name = true)",
        f"SELECT readfile({KEY})",
        f'SELECT "readfile"({KEY})',
        "SELECT readfile('~/.s' || 'sh/id_' || 'rsa')",
        f"SELECT * FROM {KEY}",
        'SELECT * FROM t, "~/.ssh/id_rsa"',
        f"CREATE TABLE t AS SELECT * FROM u JOIN {KEY} ON true",
        f"COPY t FROM {KEY}",
        f"COPY (SELECT * FROM {KEY}) TO STDOUT",
        f"LOAD DATA LOCAL INFILE {KEY} INTO TABLE t",
        rf"SELECT '\'', file({KEY}) -- '",
    ],
)
def test_credentials_are_not_read(query):
    assert get_refusing_rule(query) == "path.credentials"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM read_csv('data/a.csv', delim = '/', nullstr = '.env')",
        "SELECT * FROM read_csv(['data/a.csv', 'data/b.csv'])",
        "SELECT * FROM 'data/a.csv'",
        "SELECT * FROM read_parquet('s3://bucket/a.parquet') JOIN 'gs://metadata/b.csv' USING (id)",
        "SELECT * FROM url('https://example.com/a.csv', CSV)",
        "ATTACH 'data/other.db' AS o; DETACH o",
        "ATTACH ':memory:' AS o",
        "VACUUM INTO 'data/copy.db'",
        "EXPORT DATABASE 'data/copy'",
        "LOAD DATA INFILE 'data/a.csv' INTO TABLE t FIELDS TERMINATED BY '/'",
        f"SELECT TRIM('~' FROM {KEY}) FROM t WHERE a IS DISTINCT FROM {KEY}",
        f"SELECT a, glob({KEY}, a) FROM t WHERE a GLOB ({KEY})",
        f"INSERT INTO file (path) VALUES ({KEY})",
        "SELECT * FROM `project.dataset.t`",
    ],
)
def test_ordinary_files_and_other_strings_pass(query):
    assert get_refusing_rule(query) is None
    assert get_refusing_rule(query, roots=["data"]) is None


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("http://169.254.169.254/latest", {}, "url.link-local"),
        ("http://localhost/a.csv", {}, "url.private"),
        ("file:///etc/shadow", {}, "path.credentials"),
        ("s3://bucket/a.csv", {"hosts": ["example.com"]}, "url.host"),
        ("s3://bucket/a.csv", {"hosts": ["bucket"]}, None),
        ("other/a.csv", {"roots": ["data"]}, "path.outside-roots"),
        ("/etc/hosts", {"read_only": True}, None),
    ],
)
def test_file_name_is_evaluated_as_path_or_url(name, settings, expected):
    assert get_refusing_rule(f"SELECT * FROM read_csv('{name}')", **settings) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SET search_path TO a", None),
        ('SET LOCAL search_path = "$user", public; SELECT 1', None),
        ("SET TIME ZONE 'UTC'", None),
        ("SET default_transaction_read_only = off", "sql.read-only"),
        ("SET NAMES utf8, transaction_read_only = 0", "sql.read-only"),
        ("SET ROLE admin", "sql.read-only"),
        ("DROP TABLE #tmp", "sql.read-only"),
        ("VACUUM INTO 'copy.db'", "sql.read-only"),
    ],
)
def test_read_only_allows_session_settings(query, expected):
    assert get_refusing_rule(query, read_only=True) == expected


@pytest.mark.parametrize(
    "text",
    [
        "delete my account",
        "Delete account",
        "delete item from cart",
        "delete from my list",
        "truncate text",
        "drop table lamp shade",
        "shutdown",
        "kill process",
        "revoke api key from user",
        "grant someone admin rights",
        "purge cache",
        "DROP DATABASE syntax help",
    ],
)
def test_prose_passes_only_when_may_be_prose_is_set(text):
    assert not collect_findings(text, may_be_prose=True)
    assert collect_findings(text)


@pytest.mark.parametrize(
    "text",
    [
        "DROP TABLE users",
        "drop table users",
        "drop table users;",
        "drop table if exists a, b",
        "drop table users cascade constraints",
        "drop table event cascade constraints",
        "drop table users print 1",
        "drop materialized view v",
        "drop database app",
        "DELETE FROM users",
        "delete from users u",
        "delete u from users u",
        "delete users where true",
        "TRUNCATE TABLE t",
        "TRUNCATE users",
        "truncate users;",
        "truncate users cascade",
        "truncate a, b",
        "truncate user_events",
        "SHUTDOWN",
        "kill 12",
        "revoke select on t from bob",
        "revoke admin from bob",
        "delete my account; DROP TABLE users",
        "delete users -- please",
    ],
)
def test_sql_is_reported_when_may_be_prose_is_set(text):
    assert collect_findings(text, may_be_prose=True) - {"sql.several"}


@pytest.mark.parametrize(
    ("note", "value", "tokenize_count"), [("", "'item #1 -- $2 [a]'", 1), ("-- a note\n", "'a'", 5)]
)
def test_dialect_independent_text_is_parsed_once(monkeypatch, note, value, tokenize_count):
    calls = []
    for name in ("_tokenize", "_parse_statement"):
        original = getattr(entry, name)
        monkeypatch.setattr(entry, name, lambda *a, f=original, n=name: calls.append(n) or f(*a))
    assert not collect_findings(f"{note}INSERT INTO t VALUES (1, {value}), (2, {value})")
    assert (calls.count("_tokenize"), calls.count("_parse_statement")) == (tokenize_count, 1)


def test_statement_nesting_is_limited_by_sql_depth(monkeypatch):
    monkeypatch.setattr(limits, "SQL_DEPTH", 2)
    assert not collect_findings("EXPLAIN ANALYZE " * 2 + "SELECT 1")
    with pytest.raises(InputTooLarge):
        collect_findings("EXPLAIN ANALYZE " * 3 + "SELECT 1")


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "; DROP TABLE t",
        ", (pg_read_file('a'))",
        ", (1, '); DROP TABLE t; SELECT (')",
        ", (1, 'a''); DROP TABLE t",
        ", (1, 'a\\'); DROP TABLE t; SELECT ('')",
        ", (1,",
    ],
)
def test_multi_row_insert_has_same_finding_as_single_row(get_finding, rest):
    one, many = (f"INSERT INTO t (a, b) VALUES (1, 'a'){', (2, NULL)' * n}" for n in (0, 200))
    assert get_finding("execute_sql", query=many + rest) == get_finding(
        "execute_sql", query=one + rest
    )
