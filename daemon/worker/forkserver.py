"""The small process from which workers are forked, and which cleans up after any that is killed.

The daemon sends it a listening socket and a marker file for each worker. It leaves when both
the daemon and the last worker have. Its one argument, the node's folder, is there for clients
inside a task to find. It first imports the modules that a variable names, so that the
interpreters below it start warm and share that memory.
"""

import gc
import importlib
import os
import select
import signal
import socket
import traceback

from byway.daemon.worker.orders import PRELOAD_VARIABLE
from byway.daemon.worker.processes import (
    become_subreaper,
    children,
    reap,
    signal_all,
    with_descendants,
)
from byway.daemon.worker.worker import Worker


def serve(daemon: socket.socket) -> None:
    child_ended = become_subreaper()
    workers: set[int] = set()
    sources = [child_ended, daemon.fileno()]
    any_left = False
    while any_left or len(sources) > 1:
        ready, _, _ = select.select(sources, [], [])
        if child_ended in ready:
            os.read(child_ended, 4096)
        if daemon.fileno() in ready:
            request, descriptors, _, _ = socket.recv_fds(daemon, 1, 2)
            if request:
                workers.add(_fork_worker(descriptors, not_for_it=sources))
            else:
                sources.pop()
        ended, any_left = reap()
        workers.difference_update(ended)
        if ended:
            adopted = [pid for pid in children(os.getpid()) if pid not in workers]
            signal_all(with_descendants(adopted), signal.SIGKILL)


def _fork_worker(descriptors: list[int], not_for_it: list[int]) -> int:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        for descriptor in not_for_it:
            os.close(descriptor)
        listener = socket.socket(fileno=descriptors[0])
        listener.setblocking(True)
        Worker(listener, marker=descriptors[1]).serve()
    except BaseException:  # noqa: BLE001 - a fork must never return into the server's loop
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _daemon = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for _module in os.environ.pop(PRELOAD_VARIABLE, "").split():
        importlib.import_module(_module)
    gc.freeze()
    serve(_daemon)
