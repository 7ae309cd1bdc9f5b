"""travel.py DESK CITY BUDGET: book a whole trip or none of it, through the node DESK."""

import os
import sys

import agency
from agency import Booking

import byway


# A task keeps its id in every attempt, so the agency knows an order that is sent again.
@byway.task(retries=3, retry_on="lost")
def book(what: str) -> Booking:
    return agency.book(what, key=os.environ["BYWAY_TASK"])


@byway.task(retries=3)
def refund(booking: Booking) -> None:
    agency.refund(booking, key=os.environ["BYWAY_TASK"])


@byway.task(retries=3, retry_on="lost", grace="1m")
def trip(desk: str, city: str, budget: int) -> list[Booking]:
    do, undo = book.options(on=desk), refund.options(on=desk)
    with byway.saga() as saga:
        flight = saga.step(do, undo, f"flight to {city}")
        bookings = [flight]
        if flight.what.startswith("night"):
            bookings.append(saga.step(do, undo, f"airport taxi in {city}"))
        bookings.append(saga.step(do, undo, f"hotel in {city}"))
        if (total := sum(booking.price for booking in bookings)) > budget:
            raise ValueError(f"{total} is over the budget of {budget}")
    return bookings


if __name__ == "__main__":
    desk, city, budget = sys.argv[1:]
    try:
        bookings = trip.delegate(desk, city, int(budget)).result()
        print(f"{city}:", ", ".join(booking.what for booking in bookings))
    except byway.TaskFailed as failure:
        print(f"{city}: no trip, since {failure.message}")
