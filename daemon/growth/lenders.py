"""What a sponsor needs of an engine that lends it machines.

A job is known by its name, which the sponsor chooses and stores before it submits. So whatever
became of a submission, asking by that name finds out.
"""

from typing import NamedTuple, Protocol

from byway.files.home import Home
from byway.protocol.growth import Order

ANSWER_SECONDS = 60.0  # For one command or request. An engine that takes longer has failed it.
REASON_CHARS_MAX = 600


class Job(NamedTuple):
    id: str
    running: bool = False
    over: bool = False
    reason: str = ""  # In the engine's own words.
    host: str = ""
    time_left: float | None = None  # While it runs. It may be infinite.
    exit_code: int = 0


class Shape(NamedTuple):
    slots: int
    gpus: int
    memory: int  # 0 if it is not known.


class Lender(Protocol):
    """Every method raises a BywayError with the engine's own reason."""

    def shape(self) -> Shape:
        """What a job can be expected to get, as far as the order shows."""

    def rehearse(self, name: str) -> str:
        """How the job would be submitted, for people."""

    async def check(self) -> None:
        """Whether a job would be taken, without submitting one."""

    async def submit(self, name: str, script: str) -> str:
        """Gives the job's id. The script is secret."""

    async def look(self, names: list[str]) -> dict[str, Job]:
        """Those of them that the engine knows."""

    async def cancel(self, name: str) -> None: ...


def lender_for(order: Order, home: Home) -> Lender:
    """Refuses an order that could never work."""
    from byway.daemon.growth.ray import Ray
    from byway.daemon.growth.slurm import Slurm

    return Slurm(order) if order.engine == "slurm" else Ray(order, home)


def job_name(name: str) -> str:
    return f"byway-{name}"
