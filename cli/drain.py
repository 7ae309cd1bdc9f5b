"""`byway drain`, `undrain` and `reload`: changing a node while it runs."""

from argparse import Namespace

from byway.cli.parsing import Commands, add_command
from byway.cli.terminal import remark
from byway.client.bulk import request
from byway.client.session import Session
from byway.files.home import find_home
from byway.protocol.operating import Drain, NodeReport, Reload
from byway.protocol.queries import Done


def register(commands: Commands) -> None:
    parser = add_command(commands, "drain", drain, "have this node start no new tasks")
    parser.add_argument("--wait", action="store_true", help="until its running tasks have ended")
    add_command(commands, "undrain", undrain, "have this node take tasks again")
    add_command(commands, "reload", reload, "have this node read its config and policy again")


def drain(options: Namespace) -> int:
    node = request(Session(find_home(), remark), Drain(True, options.wait), NodeReport)
    if not node.drained:
        remark(f"{node.name} was undrained before its tasks had ended")
        return 1
    remark(f"{node.name} is drained; tasks still running there: {node.running}")
    return 0


def undrain(options: Namespace) -> int:
    node = request(Session(find_home(), remark), Drain(False), NodeReport)
    remark(f"{node.name} takes tasks")
    return 0


def reload(options: Namespace) -> int:
    request(Session(find_home(), remark), Reload(), Done)
    return 0
