"""What a sponsor's parts share: the ledger, and the steps that must reach the disk in order."""

import logging
import os
import time

import msgspec

from byway.daemon.bells import Bells
from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Expecting
from byway.daemon.engine import Engine
from byway.daemon.growth.ledger import Ledger, Loan, Pool, write_ledger
from byway.daemon.transfers import Transfers
from byway.files.home import Home
from byway.peers import invitations
from byway.peers.mesh import Mesh
from byway.peers.revocations import REVOCATIONS_MAX
from byway.peers.revoking import revoke
from byway.protocol.errors import BywayError
from byway.protocol.growth import BORROWED, LOANS_MAX
from byway.protocol.operating import Revocation, Revoke

CHANGED = "loans"  # The bell that rings whenever a listing may differ.
QUEUE_SECONDS_MAX = 30 * 86400.0  # A job that waits longer finds its invitation expired.
REVOCATIONS_SPARE = 256  # Left for people to use.

log = logging.getLogger(__name__)


class Books:
    def __init__(
        self,
        home: Home,
        ledger: Ledger,
        engine: Engine,
        cluster: Cluster,
        mesh: Mesh,
        transfers: Transfers,
        bells: Bells,
    ) -> None:
        self.home = home
        self.ledger = ledger
        self.engine = engine
        self.cluster = cluster
        self.mesh = mesh
        self.transfers = transfers
        self.bells = bells
        self._saved = msgspec.json.encode(ledger)
        self._prospects = ledger.prospects()

    def save(self) -> None:
        """If anything has changed."""
        self.bells.ring(CHANGED)
        if (prospects := self.ledger.prospects()) != self._prospects:
            self._prospects = prospects
            self.engine.post(Expecting(prospects))
        self.ledger.trim()
        if (content := msgspec.json.encode(self.ledger)) != self._saved:
            write_ledger(self.home, content)
            self._saved = content

    def check_room(self, count: int) -> None:
        """Each loan will take a revocation, and those are kept for good."""
        live = len(self.ledger.live_loans()) + count
        if count and live > LOANS_MAX:
            problem = f"that would be {live} borrowed nodes, and the limit is {LOANS_MAX}"
            raise BywayError(problem, "ask for fewer, with more --slots each")
        most = REVOCATIONS_MAX - REVOCATIONS_SPARE
        if count and len(self.mesh.revocations.known) + live > most:
            problem = f"a cluster can borrow and revoke {most} nodes in its life"
            raise BywayError(problem, "make a new cluster")

    def open_loan(self, pool: Pool, *, automatic: bool) -> tuple[Loan, str]:
        """With the token of its invitation."""
        self.check_room(1)
        name = f"{pool.order.engine}-{os.urandom(4).hex()}"
        addresses = list(dict.fromkeys([*pool.order.seeds, *self.mesh.addresses()]))
        token = invitations.invite(self.home, addresses, 1, QUEUE_SECONDS_MAX)
        loan = Loan(name, pool.id, invitations.key_of_token(token), time.time(), automatic)
        self.ledger.loans.append(loan)
        try:
            self.save()
        except BywayError:
            self.ledger.loans.remove(loan)
            raise
        return loan, token

    def end_loan(self, loan: Loan, why: str, *, failed: bool = False) -> None:
        """Safe to repeat, if a crash comes before it is saved."""
        loan.node = invitations.withdraw(self.home, loan.invitation) or loan.node
        if loan.node:
            revocation = Revocation(loan.node, loan.name, BORROWED, b"")
            revoke(self.home, self.mesh, Revoke(revocation))
        loan.ended, loan.why, loan.failed = time.time(), why, failed
        log.log(logging.WARNING if failed else logging.INFO, "%s has ended: %s", loan.name, why)
