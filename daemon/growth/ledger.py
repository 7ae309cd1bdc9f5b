"""What a sponsor has borrowed, in `borrowed/loans.json`. A stored format: fields may be added.

A loan is here before its job is submitted, and stays open until the engine has let the job go.
Times are on the wall clock. No invitation's secret is kept.
"""

import os

import msgspec
from msgspec.structs import replace

from byway.files.home import Home, sync, write_durably
from byway.protocol.codec import Plain, encode
from byway.protocol.errors import BywayError
from byway.protocol.growth import Leave, Order
from byway.protocol.ids import content_digest
from byway.protocol.tasks import Member

FORMAT = 1
CLOSED_KEPT_MAX = 200


class Loan(Plain):
    """One job, and the one node that it becomes."""

    name: str
    pool: str
    invitation: str  # The hash of its secret.
    submitted: float
    automatic: bool = False  # A queue called for it, and no person.
    job: str = ""  # Empty until the engine is known to have it.
    host: str = ""
    node: str = ""  # Empty until it has joined.
    joined: float = 0.0
    leave: Leave = ""
    worked: bool = False
    ended: float | None = None  # Its invitation is void by then, and its node revoked.
    why: str = ""
    failed: bool = False
    handed_over: bool = False  # All of its journal,
    whole: bool = False  # and all of its blobs.
    closed: bool = False


class Pool(Plain):
    """The loans for one kind of machine."""

    id: str
    order: Order
    prospect: Member  # Guessed from the order, until one of them has shown itself.
    most: int = 0  # If it follows the queues.
    failures: int = 0  # In a row.
    failed_at: float = 0.0
    problem: str = ""


class _Stored(msgspec.Struct):
    format: int


class Ledger(_Stored):
    pools: dict[str, Pool] = {}
    loans: list[Loan] = []

    def open_loans(self, pool: Pool | None = None) -> list[Loan]:
        return [one for one in self.loans if not one.closed and (not pool or one.pool == pool.id)]

    def live_loans(self, pool: Pool | None = None) -> list[Loan]:
        return [loan for loan in self.open_loans(pool) if loan.ended is None]

    def active_pools(self) -> list[Pool]:
        """Those that have a node, or from which one may yet come."""
        lasting = {loan.pool for loan in self.live_loans()}
        return [pool for pool in self.pools.values() if pool.most or pool.id in lasting]

    def prospects(self) -> list[Member]:
        """One that is `drained` stands only for nodes that are there, which a peer may not know."""
        coming = {loan.pool for loan in self.live_loans() if not loan.node}
        return [
            replace(pool.prospect, drained=not (pool.most or pool.id in coming))
            for pool in self.active_pools()
        ]

    def trim(self) -> None:
        for loan in [each for each in self.loans if each.closed][:-CLOSED_KEPT_MAX]:
            self.loans.remove(loan)


def pool_id(order: Order) -> str:
    """Of what decides the kind of machine. The rest may change from one job to the next."""
    kind = Order(order.engine, order.address.rstrip("/"), order.options, order.slots, order.gpus)
    kind = replace(kind, memory=order.memory, time=order.time)
    return content_digest(encode(kind), encode(sorted(order.labels.items())))


def read_ledger(home: Home) -> Ledger:
    try:
        with open(home.loans, "rb") as file:
            content = file.read()
        if (found := msgspec.json.decode(content, type=_Stored).format) > FORMAT:
            problem = f"{home.loans} has format {found}, and this release reads {FORMAT}"
            raise BywayError(problem, "upgrade Byway")
        return msgspec.json.decode(content, type=Ledger)
    except FileNotFoundError:
        return Ledger(FORMAT)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = "cancel the jobs called byway-…, revoke their nodes, and remove that file"
        raise BywayError(f"cannot read {home.loans}: {error}", hint) from None


def write_ledger(home: Home, content: bytes) -> None:
    try:
        if not os.path.isdir(home.borrowed):
            os.mkdir(home.borrowed, 0o700)
            sync(home.path)
        write_durably(home.loans, content)
    except OSError as error:
        hint = "make room on that disk"
        raise BywayError(f"cannot write {home.loans}: {error.strerror}", hint) from None
