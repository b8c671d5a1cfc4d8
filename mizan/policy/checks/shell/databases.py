"""Handlers for database clients and the statements passed to them."""

import re

from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import TAINT_MARKERS, Shell

_QUERY_OPTIONS = {
    "psql": "-c --command",
    "mysql": "-e --execute",
    "mariadb": "-e --execute",
    "sqlcmd": "-Q -q",
    "clickhouse-client": "-q --query",
    "snowsql": "-q --query",
    "cqlsh": "-e --execute",
    "cockroach": "-e --execute",
    "trino": "--execute",
    "sqlite": "-cmd",
    "duckdb": "-c -s",
    "bq": "",
    "sqlplus": "",
}
_MONGO_WIPE = re.compile(
    r"\.(?:dropDatabase|drop|dropAllUsers|shutdownServer)\s*\("
    r"|\.(?:deleteMany|remove|updateMany)\s*\(\s*(?:\{\s*\}|\))"
)


@register_handler(" ".join(_QUERY_OPTIONS))
def _handle_sql_client(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    value_options = _QUERY_OPTIONS[name].split()
    options = Options(words, value_options)
    texts = [*options.get_values(*value_options), stdin]
    if name in ("sqlite", "duckdb", "bq"):
        texts += options.operands[1:]
    texts += map(shell.get_content, Options(words, ["-f", "-i"]).get_values("-f", "-i", "--file"))
    if shell.context.settings.read_only and any(UNKNOWN in text for text in texts):
        shell.report("sql.read-only")
    was_certain, shell.context.is_certain = shell.context.is_certain, False
    for text in filter(lambda text: TAINT_MARKERS.sub("", text).strip(), texts):
        from mizan.policy.checks.sql.entry import check_sql

        shell.context.consume_budget(len(text))
        for command in re.findall(r"^\s*(?:\\!|\.shell|\.system) (.*)", text, re.MULTILINE):
            shell.evaluate_script(command)
        # Client meta-commands are not SQL, and an unknown part may be any identifier.
        check_sql(TAINT_MARKERS.sub("x", re.sub(r"(?m)^[ \t]*[\\.]\S.*", ";", text)), shell.context)
    shell.context.is_certain = was_certain
    return UNKNOWN


@register_handler("mongo mongosh")
def _handle_mongo(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    if _MONGO_WIPE.search("\n".join((*words, stdin))):
        shell.report("shell.database")
    return UNKNOWN
