"""Each agent's claim statistics, stored as running totals that are read in constant time."""

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from mizan.engine.call import ClaimStats
from mizan.engine.state.lookup_keys import derive_lookup_key
from mizan.store import state
from mizan.store.database import Connection

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


def _get_accounts(
    db: Connection, key: "DataKey", agent: str | None, now_us: int = 0
) -> list[state.SpendAccount]:
    account_keys = (
        derive_lookup_key(key.mac, ("standing", agent, name)) for name in ClaimStats._fields
    )
    return [state.SpendAccount(db, account_key, now_us, None) for account_key in account_keys]


def read_claim_stats(db: Connection, key: "DataKey", agent: str | None) -> ClaimStats:
    return ClaimStats(*(int(account.spent) for account in _get_accounts(db, key, agent)))


def add_claim_stats(
    db: Connection, key: "DataKey", agent: str | None, counts: Mapping[str, int], now_us: int
) -> None:
    verified_count = counts["verified"]
    false_count = sum(counts.values()) - verified_count
    accounts = _get_accounts(db, key, agent, now_us)
    current = ClaimStats(*(int(account.spent) for account in accounts))
    streak_change = -current.verified_streak if false_count else verified_count
    for account, change in zip(accounts, (verified_count, false_count, streak_change), strict=True):
        if change:
            account.spend(Decimal(change))
