"""A stand-in for a travel agency's API. Its books are the file ~/travel-ledger.

As a payment API does, it takes a key with each order, and carries out a repeated order once.
"""

from dataclasses import dataclass
from pathlib import Path

PRICES = {
    "day flight to Oslo": 180,
    "hotel in Oslo": 320,
    "night flight to Tromsø": 260,
    "airport taxi in Tromsø": 40,
    "hotel in Tromsø": 410,
}


@dataclass(frozen=True)
class Booking:
    what: str
    price: int


def book(what: str, key: str) -> Booking:
    # A flight is whichever one goes there.
    offers = [offer for offer in PRICES if offer.endswith(what)]
    if not offers:
        raise LookupError(f"there is no {what}")
    _enter(f"{key} booked {offers[0]}")
    return Booking(offers[0], PRICES[offers[0]])


def refund(booking: Booking, key: str) -> None:
    _enter(f"{key} refunded {booking.what}")


def _enter(line: str) -> None:
    with open(Path.home() / "travel-ledger", "a+", encoding="utf-8") as ledger:
        ledger.seek(0)
        if line not in ledger.read().splitlines():
            print(line, file=ledger)
