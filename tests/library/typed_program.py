"""A user's program for test_types.py, which is checked and never run.

Each line that ends in `# wrong` must be rejected, and no other.
"""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import assert_type

import byway


@dataclass
class Ticket:
    seat: str


@byway.task
def double(number: int) -> int:
    return 2 * number


@byway.task(retries=2, timeout="5m")
def book(city: str, *, nights: int = 1) -> Ticket:
    return Ticket(city * nights)


@byway.task
def refund(ticket: Ticket) -> None:
    pass


@byway.task
def repeat(text: str, times: int) -> str:
    return text * times


@byway.task
async def download(url: str) -> bytes:
    return url.encode()


@byway.task(loop="trio")
async def measure(url: str) -> float:
    return len(url)


def plain() -> None:
    number, ticket = double.delegate(1), book.delegate("Oslo", nights=2)
    assert_type(number, byway.Handle[int])
    assert_type(ticket.result(timeout="1s"), Ticket)
    assert_type(double(1), int)
    assert_type(download.delegate("").result(), bytes)
    assert_type(measure.delegate("").result(), float)
    assert_type(book.options(on="ash").options(slots=2).delegate("Oslo").result(), Ticket)
    assert_type(byway.join(number, ticket), tuple[int, Ticket])
    assert_type(byway.join(ticket, number, download.delegate("")), tuple[Ticket, int, bytes])
    assert_type(byway.join(*[double.delegate(n) for n in range(9)]), tuple[int, ...])
    assert_type(byway.first(number, double.delegate(2)), int)
    assert_type(double.map(range(3)), list[int])
    assert_type(book.options(on="ash").map(["Oslo"]), list[Ticket])
    assert_type(repeat.map(["a"], [2]), list[str])
    assert_type(download.map([""]), list[bytes])
    assert_type(byway.command(["ls"], on="ash").result().stdout, bytes)
    assert_type(byway.step("once", repeat, "a", 2), str)
    assert_type(byway.now(), datetime)
    assert_type(byway.listen("news"), str)

    double.delegate("1")  # wrong
    double.delegate()  # wrong
    book.delegate("Oslo", night=2)  # wrong
    download.delegate(1)  # wrong
    book.options(on="ash").delegate(1)  # wrong
    book.options(retries="2")  # wrong
    book.options(retrys=2)  # wrong
    number.result().upper()  # wrong
    refund.delegate(ticket)  # wrong
    refund.delegate(byway.join(number, ticket)[0])  # wrong
    byway.join(number, 2)  # wrong
    double.map(["1"])  # wrong
    repeat.map(["a"])  # wrong
    repeat.map([2], ["a"])  # wrong
    byway.step("once", repeat, 2, "a")  # wrong
    byway.delegate(double)  # wrong


def compensated() -> None:
    with byway.saga() as saga:
        assert_type(saga.step(book, refund, "Oslo", nights=2), Ticket)
        assert_type(saga.step(book.options(on="ash"), refund.options(on="ash"), "Oslo"), Ticket)
        saga.step(book, refund, 1)  # wrong
        saga.step(book, double, "Oslo")  # wrong


async def awaited() -> None:
    number, page = double.delegate(1), download.delegate("")
    assert_type(await number, int)
    assert_type(await page, bytes)
    assert_type(await download(""), bytes)
    assert_type(await asyncio.gather(number, page), tuple[int, bytes])
    assert_type(await byway.aio.join(number, page), tuple[int, bytes])
    assert_type(
        await byway.aio.join(number, page, number, page, number), tuple[int, bytes, int, bytes, int]
    )
    assert_type(await byway.aio.first(page, page), bytes)
    assert_type(await byway.aio.map(double, [1]), list[int])
    assert_type(await byway.aio.map(repeat, ["a"], [2]), list[str])
    assert_type(await asyncio.create_task(byway.aio.listen("news")), str)
    assert_type(await byway.aio.step("plain", repeat, "a", 2), str)
    assert_type(await byway.aio.step("awaited", download, ""), bytes)

    (await number).upper()  # wrong
    await byway.aio.map(double, ["1"])  # wrong
    await byway.aio.sleep(None)  # wrong
