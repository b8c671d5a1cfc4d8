"""Moves a SQLite store into PostgreSQL."""

from mizan.core.errors import StoreError
from mizan.store.database import Connection
from mizan.store.postgres import Postgres
from mizan.store.receipts import Store
from mizan.store.schema import TABLES

_MOVED_MESSAGE = "the store has moved to PostgreSQL; set MIZAN_STORE to its URL"
_RETIRED_TABLES = ("intents", "receipts", "approvals", "spends", "effects")


def copy_store(source: Store, target: Store, *, retire: bool) -> int:
    """Copy `source` to `target`, and return the receipt count. Writers to `source` block meanwhile.

    Two live copies would each allow a full limit. So `retire` makes `source` reject writes, and
    does so before the copy in case this process is killed.
    """
    postgres = target.database
    if source.database.is_remote or not isinstance(postgres, Postgres):
        raise StoreError("a SQLite store can be copied to a PostgreSQL URL, and nothing else")
    postgres.exists()
    destination, moved_to = (
        f"{postgres.name}, schema {postgres.schema}",
        source.read_meta().get("moved_to"),
    )
    if retire and moved_to not in (None, destination):
        raise StoreError(f"{source.name} has already moved to {moved_to}")

    def retire_source(db: Connection) -> None:
        live_owners = source.owners.list_live_owners()
        if running_count := sum(
            owner in live_owners for (owner,) in db.execute("SELECT owner FROM intents")
        ):
            raise StoreError(f"{running_count:,} calls are still running; stop the agents first")
        if retire and moved_to is None:
            db.execute("INSERT INTO meta VALUES ('moved_to', ?)", (destination,))
            for table in _RETIRED_TABLES:
                db.execute(
                    f"""CREATE TRIGGER {table}_moved BEFORE INSERT ON {table}
                    BEGIN SELECT RAISE(ABORT, '{_MOVED_MESSAGE}'); END"""
                )

    def restore_source(db: Connection) -> None:
        db.execute("DELETE FROM meta WHERE name = 'moved_to'")
        for table in _RETIRED_TABLES:
            db.execute(f"DROP TRIGGER {table}_moved")

    def copy_tables(db: Connection) -> int:
        with postgres.bulk_load() as load_table:
            for table in TABLES:
                load_table(table, db.execute(f"SELECT * FROM {table}"))
        return source.count_receipts()

    source.database.commit(retire_source)
    try:
        return source.database.commit(copy_tables)
    except BaseException:
        if retire and moved_to is None:
            source.database.commit(restore_source)
        raise
