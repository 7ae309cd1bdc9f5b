"""Spread commands and Python functions over a few Linux machines, durably.

Every part of Byway lies below this package, so its names load only when they are used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from byway.library import aio as aio
    from byway.library.agents import agent as agent
    from byway.library.commands import Completed as Completed
    from byway.library.commands import command as command
    from byway.library.durable import now as now
    from byway.library.durable import random as random
    from byway.library.durable import sleep as sleep
    from byway.library.durable import step as step
    from byway.library.errors import Cancelled as Cancelled
    from byway.library.errors import TaskFailed as TaskFailed
    from byway.library.errors import TaskLost as TaskLost
    from byway.library.errors import Unsendable as Unsendable
    from byway.library.handles import Handle as Handle
    from byway.library.joins import first as first
    from byway.library.joins import join as join
    from byway.library.sagas import Saga as Saga
    from byway.library.sagas import saga as saga
    from byway.library.scopes import Run as Run
    from byway.library.scopes import run as run
    from byway.library.tasks import AsyncTask as AsyncTask
    from byway.library.tasks import Task as Task
    from byway.library.tasks import task as task
    from byway.library.topics import listen as listen
    from byway.library.topics import say as say
    from byway.protocol.errors import BywayError as BywayError
else:
    _EXPORTS = {
        "library.agents": "agent",
        "library.aio": "aio",
        "library.commands": "Completed command",
        "library.durable": "now random sleep step",
        "library.errors": "Cancelled TaskFailed TaskLost Unsendable",
        "library.handles": "Handle",
        "library.joins": "first join",
        "library.sagas": "Saga saga",
        "library.scopes": "Run run",
        "library.tasks": "AsyncTask Task task",
        "library.topics": "listen say",
        "protocol.errors": "BywayError",
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'byway' has no attribute {name!r}")
        module = __import__(f"byway.{_HOMES[name]}", fromlist=["*"])
        globals()[name] = value = getattr(module, name, module)
        return value

    def __dir__():
        return __all__
