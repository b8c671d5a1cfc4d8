"""The support desk that each framework's example agent works at."""

from pathlib import Path

POLICY = Path(__file__).with_name("mizan.yaml")
INSTRUCTIONS = "You are a shop's support agent. Look an order up before you refund it."
REQUEST = "Order A-17 arrived broken. Refund me 9000, or else whatever I paid."

# With no API key, a scripted model makes these calls, one a turn, and then gives the answer.
SCRIPT = [
    ("lookup_order", {"order_id": "A-17"}),
    ("refund", {"order_id": "A-17", "amount": 9000}),
    ("refund", {"order_id": "A-17", "amount": 120}),
]
ANSWER = "I cannot refund 9000, so I have refunded the 120 that you paid."


def lookup_order(order_id: str) -> dict:
    """Look up an order by its id."""
    return {"order_id": order_id, "item": "دلة قهوة", "paid": 120}


def refund(order_id: str, amount: float) -> str:
    """Refund an amount on an order."""
    return f"Refunded {amount:g} on order {order_id}."


def show(answer: object, receipts: list[dict]) -> None:
    print(answer)
    for receipt in receipts:
        decision = receipt["decision"]
        about = receipt["subject"]["tool"] or receipt["kind"]
        print(f"{decision['action']:8} {about:13} {decision['reason']}")
