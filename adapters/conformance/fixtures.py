"""The policy, tools and helpers that the suites share."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pytest

from mizan.receipt.document import Document

POLICY: dict[str, Any] = {
    "rules": [
        {"tool": ["lookup_order", "search_*", "explode"], "action": "allow"},
        {"id": "refunds", "tool": "refund", "action": "allow"},
        {
            "id": "limit",
            "tool": "refund",
            "when": "args.amount > 500",
            "action": "block",
            "reason": "Refunds over 500 are not allowed.",
        },
        {"id": "abroad", "tool": "refund", "when": "args.currency != 'SAR'", "action": "hold"},
        {"id": "credit", "tool": "credit", "action": "allow", "args": {"amount": {"maximum": 500}}},
        {"id": "own", "tool": "profile", "when": "args.owner == user", "action": "allow"},
    ]
}


class IsolatedSuite:
    @pytest.fixture(autouse=True)
    def isolate_environment(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        """Keep the tests away from the developer's own store, keys and policy."""
        monkeypatch.chdir(tmp_path)
        for name in [name for name in os.environ if name.startswith("MIZAN_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("MIZAN_HOME", str(tmp_path / ".mizan"))


class Shop:
    """Inert tools. `effects` lists the name and arguments of each one that ran."""

    def __init__(self) -> None:
        effects: list[tuple[object, ...]] = []
        self.effects = effects

        def lookup_order(order_id: str) -> str:
            """Look up an order."""
            effects.append(("lookup_order", order_id))
            return f"order {order_id} has shipped"

        def search_orders(text: str) -> str:
            """Search the orders."""
            effects.append(("search_orders", text))
            return f"found {text}"

        def refund(amount: float, currency: str = "SAR") -> str:
            """Refund an amount."""
            effects.append(("refund", amount, currency))
            return f"refunded {amount}"

        def credit(amount: float = 9000.0) -> str:
            """Give store credit."""
            effects.append(("credit", amount))
            return f"credited {amount}"

        def profile(owner: str) -> str:
            """Read a profile."""
            effects.append(("profile", owner))
            return "a profile"

        def delete_account(name: str) -> str:
            """Delete an account."""
            effects.append(("delete_account", name))
            return "deleted"

        def explode(order_id: str) -> str:
            """Fail after an effect."""
            effects.append(("explode", order_id))
            raise RuntimeError("the warehouse is down")

        self.refund = refund
        self.tools = [lookup_order, search_orders, refund, credit, profile, delete_account, explode]


def create_city_tool(annotation: Any) -> tuple[list[str], Callable[..., str]]:
    """Return a tool whose argument has `annotation`, and the list of the cities that it gets."""
    cities: list[str] = []

    def search_city(city: annotation) -> str:
        """Look up a city."""
        cities.append(city)
        return "Sunny"

    return cities, search_city


def summarize_receipt(receipt: Document) -> tuple[str, str, str | None]:
    outcome = receipt["execution"] and receipt["execution"]["observed_status"]
    return receipt["subject"]["tool"], receipt["decision"]["action"], outcome


def get_receipt_ids(receipts: Iterable[Document]) -> list[str]:
    return sorted(receipt["receipt_id"] for receipt in receipts)


def get_kinds_and_run_ids(receipts: list[Document]) -> tuple[list[str], set[str]]:
    return [each["kind"] for each in receipts], {each["subject"]["run_id"] for each in receipts}
