"""Dask's distributed scheduler, with two worker processes of one thread and no dashboard."""

import subprocess

from distributed import Client, LocalCluster, worker_client
from serving import halves, serve


def echo(number):
    return number


def true(number):
    return subprocess.call(["/bin/true", str(number)])


def tree(size):
    if size == 1:
        return 1
    with worker_client() as client:  # This frees the thread's slot for the children.
        return 1 + sum(client.gather(client.map(tree, halves(size), pure=False)))


def main():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    client = Client(cluster)
    serve(  # Unless told that they are not pure, Dask runs equal calls only once.
        commands=lambda size: client.gather(client.map(true, range(size), pure=False)),
        calls=lambda size: client.gather(client.map(echo, range(size), pure=False)),
        call=lambda size: client.submit(echo, size, pure=False).result(),
        tree=lambda size: client.submit(tree, size, pure=False).result(),
    )


if __name__ == "__main__":
    main()
