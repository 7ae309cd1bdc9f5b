"""What a worker's fork does to become an agent. A fork server imports this, and so the model's
SDK, in advance."""

import importlib
import os
import subprocess

from byway.daemon.worker.orders import Run

AGENT_MODULE = "byway.agents.main"
REHEARSAL_MODULE = "byway.agents.rehearsal"

agent = importlib.import_module(AGENT_MODULE)  # It lies beside us, so it goes by name.
importlib.import_module(REHEARSAL_MODULE).rehearse()


def launch(order: Run, line: int) -> None:
    os.close(line)
    os.chdir(order["cwd"])
    if order["argv"] and (code := subprocess.call(order["argv"], env=order["env"])):
        os._exit(code if code > 0 else 1)
    os._exit(agent.main(order["brief"], order["env"], order["stdin"], order["masks"]))
