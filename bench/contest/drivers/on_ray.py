"""Ray as one node of two CPUs, with no dashboard."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from serving import halves, serve

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray may run only where there is no network")

# Even with its statistics off, Ray looks for a route to a public address unless it is held to the
# loopback, and asks for cloud metadata unless it finds a cluster's config.
os.environ["RAY_USAGE_STATS_ENABLED"] = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
Path.home().joinpath("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
os.environ["RAY_TMPDIR"] = "/dev/shm"  # Its sockets need a short path.

import ray  # noqa: E402


@ray.remote
def echo(number):
    return number


@ray.remote
def true(number):
    return subprocess.call(["/bin/true", str(number)])


@ray.remote
def tree(size):
    return 1 + sum(ray.get([tree.remote(half) for half in halves(size)]))


ray.init(
    num_cpus=2,
    include_dashboard=False,
    log_to_driver=False,
    object_store_memory=200 << 20,
    _node_ip_address="127.0.0.1",
)
serve(
    commands=lambda size: ray.get([true.remote(number) for number in range(size)]),
    calls=lambda size: ray.get([echo.remote(number) for number in range(size)]),
    call=lambda size: ray.get(echo.remote(size)),
    tree=lambda size: ray.get(tree.remote(size)),
)
