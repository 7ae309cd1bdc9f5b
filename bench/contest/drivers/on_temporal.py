"""Temporal's development server on a SQLite file, and one worker without the workflow sandbox.

A task is an activity, or in the tree a child workflow.
"""

import asyncio
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from serving import halves, serve
from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

SERVER = "temporal server start-dev --headless --ip 127.0.0.1 --db-filename temporal.db"
ACTIVITIES_PER_WORKFLOW = 100  # A longer history slows every step of it.
QUEUE = "tasks"


@activity.defn
async def echo(number: int) -> int:
    return number


@activity.defn
def true(number: int) -> int:
    return subprocess.call(["/bin/true", str(number)])


@workflow.defn
class Each:
    @workflow.run
    async def run(self, name: str, items: list[int]) -> list[int]:
        limit = timedelta(minutes=5)
        return await asyncio.gather(
            *(workflow.execute_activity(name, item, start_to_close_timeout=limit) for item in items)
        )


@workflow.defn
class Tree:
    @workflow.run
    async def run(self, size: int) -> int:
        children = (workflow.execute_child_workflow(Tree.run, half) for half in halves(size))
        return 1 + sum(await asyncio.gather(*children))


async def connect():
    while True:
        try:
            client = await Client.connect("127.0.0.1:7233")
            question = DescribeNamespaceRequest(namespace="default")
            await client.workflow_service.describe_namespace(question)
            return client
        except (RuntimeError, RPCError):
            await asyncio.sleep(0.1)


async def work():
    await Worker(
        client,
        task_queue=QUEUE,
        workflows=[Each, Tree],
        activities=[echo, true],
        activity_executor=ThreadPoolExecutor(100),
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


def start(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def execute(kind, *args):
    return start(
        client.execute_workflow(kind.run, args=args, id=uuid.uuid4().hex, task_queue=QUEUE)
    )


def run_all(name, items):
    firsts = range(0, len(items), ACTIVITIES_PER_WORKFLOW)
    parts = [execute(Each, name, list(items[at : at + ACTIVITIES_PER_WORKFLOW])) for at in firsts]
    return [result for part in parts for result in part.result()]


subprocess.Popen(
    ["env", "TEMPORAL_VERSION_CHECK_DISABLED=1", *SERVER.split(), "--log-level", "error"],
    stdin=subprocess.DEVNULL,
    stdout=subprocess.DEVNULL,
)
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
client = start(connect()).result()
working = start(work())
serve(
    commands=lambda size: run_all("true", range(size)),
    calls=lambda size: run_all("echo", range(size)),
    call=lambda size: run_all("echo", [size])[0],
    tree=lambda size: execute(Tree, size).result(),
)
