"""The business: made-up orders, a ledger of refunds, and the tools that the model may call."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from praval import ToolContext, ToolError, tool


@dataclass(frozen=True)
class Order:
    item: str
    cents: int


# Each shop is a tenant. The key is a shop and one of its customers.
ORDERS = {
    ("books", "customer-1"): {"B101": Order("Pocket atlas", 2400), "B102": Order("Bread cookbook", 1850)},
    ("books", "customer-2"): {"B201": Order("Star guide", 3200)},
    ("tea", "customer-1"): {"T101": Order("Glass teapot", 2900), "T102": Order("Green tea sampler", 1200)},
}


class Ledger:
    """Stands in for a payment service. Like one, it pays only once for each idempotency key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.query(
            "CREATE TABLE IF NOT EXISTS refunds "
            "(key TEXT PRIMARY KEY, shop TEXT, number TEXT, cents INTEGER, UNIQUE (shop, number))"
        )

    def pay(self, key: str, shop: str, number: str, cents: int) -> bool:
        """Whether the order is now refunded under this key, by this call or by an earlier try of it."""
        self.query("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)", key, shop, number, cents)
        return bool(self.query("SELECT 1 FROM refunds WHERE key = ?", key))

    def refunds(self, shop: str) -> dict[str, int]:
        """The cents that were paid back, by order number."""
        return dict(self.query("SELECT number, cents FROM refunds WHERE shop = ?", shop))

    def query(self, sql: str, *values: Any) -> list[Any]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            return database.execute(sql, values).fetchall()


@dataclass(frozen=True)
class Customer:
    """The tools' `deps`. It comes from the sign-in, so the model cannot choose whose orders it reaches."""

    shop: str
    name: str
    ledger: Ledger

    @property
    def orders(self) -> dict[str, Order]:
        return ORDERS.get((self.shop, self.name), {})

    def order(self, number: str) -> Order:
        if number not in self.orders:
            raise ToolError(f"This customer has no order {number}.")
        return self.orders[number]


def dollars(cents: int) -> str:
    return f"${cents / 100:.2f}"


def pretend_to_work(context: ToolContext[Customer], step: str, percent: int) -> None:
    context.progress({"step": step, "percent": percent})
    time.sleep(0.7)


@tool(idempotent=True)
def list_orders(context: ToolContext[Customer]) -> list[dict[str, Any]]:
    """List the customer's orders."""
    customer = context.deps
    refunded = customer.ledger.refunds(customer.shop)
    return [
        {"number": number, "item": order.item, "price": dollars(order.cents), "refunded": number in refunded}
        for number, order in customer.orders.items()
    ]


@tool(idempotent=True)
def track_parcel(number: str, context: ToolContext[Customer]) -> str:
    """Find out where the parcel of an order is."""
    context.deps.order(number)
    pretend_to_work(context, "Asking the warehouse", 20)
    pretend_to_work(context, "Asking the carrier", 55)
    pretend_to_work(context, "Finding the van", 90)
    return f"Order {number} has left the depot and should arrive tomorrow."


# After a crash, an idempotent tool is run again with the same key, which the ledger knows.
@tool(requires_approval=True, idempotent=True)
def refund(number: str, reason: str, context: ToolContext[Customer]) -> str:
    """Pay an order back in full. A supervisor reads the customer's reason, and decides."""
    customer = context.deps
    order = customer.order(number)
    pretend_to_work(context, "Sending the money", 35)
    if not customer.ledger.pay(context.idempotency_key, customer.shop, number, order.cents):
        raise ToolError(f"Order {number} has already been refunded.")
    pretend_to_work(context, "Writing the receipt", 85)
    return f"I have refunded {dollars(order.cents)} for order {number}."
