"""The assistant's tools. Put calls to your own shop in place of ORDERS and the SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

REFUNDS = Path(__file__).with_name("refunds.db")

# By shop, customer and number. Two shops may use the same names and numbers.
ORDERS = {
    ("acme", "ann", "A-100"): {"item": "Kettle", "total": 40, "status": "delivered"},
    ("acme", "ann", "A-101"): {"item": "Teapot", "total": 25, "status": "shipped"},
    ("globex", "bob", "A-100"): {"item": "Desk lamp", "total": 65, "status": "delivered"},
}


def find_order(number: str, runtime: Any) -> dict[str, object]:
    """Look up one of the customer's orders.

    Args:
        number: The number on the receipt, such as A-100.
    """
    # Both come from the customer's credential, so nothing that they tell the model reaches another's orders.
    order = ORDERS.get((runtime.tenant, runtime.user, number))
    if order is None:
        raise LookupError(f"this customer has no order {number}")
    return {"number": number, **order}


def refund(number: str, reason: str, runtime: Any) -> str:
    """Pay back the whole of an order.

    Args:
        number: The order's number.
        reason: What the customer says is wrong with it.
    """
    total = find_order(number, runtime)["total"]
    order = (runtime.tenant, runtime.user, number)
    with closing(sqlite3.connect(REFUNDS)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (shop, user, number, reason, key, UNIQUE (shop, user, number))")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?, ?)", (*order, reason, runtime.idempotency_key))
        (key,) = db.execute("SELECT key FROM refunds WHERE (shop, user, number) = (?, ?, ?)", order).fetchone()
    # With the same key, this is the same call sent again, and it gets the same answer.
    if key != runtime.idempotency_key:
        raise ValueError(f"order {number} has been refunded already")
    return f"Refunded {total} for order {number}."
