"""What a worker's new interpreter does first: get its code, its setup, and the right Python.

A fork server imports this in advance, so the daemon's own Python needs no start-up at all.
"""

import importlib
import importlib.util
import os
import sys

import msgspec

from byway.daemon.setup import hold_prepared
from byway.daemon.worker.orders import Run
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.removal import remove_tree
from byway.files.sandbox import sealed
from byway.files.trees import read_entries
from byway.files.unpack import unpack
from byway.protocol.errors import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND, BywayError
from byway.protocol.tasks import Data

HOST_MODULE = "byway.library.host"
LENT_PACKAGES = ("byway", "msgpack", "msgspec", "pathspec")
VENV_PYTHON = ".venv/bin/python"
READ_AT_START = (b"PYTHON", b"LD_")  # Such variables need a new process to take effect.

# Another Python need not have Byway. It gets ours, and whichever of our libraries it lacks.
_BOOTSTRAP = f"""\
import sys
if sys.version_info < (3, 11):
    sys.exit("byway: %s is older than Python 3.11" % sys.executable)
from importlib.machinery import PathFinder
class Lender:
    def __init__(self, folders): self.folders = folders
    def find_spec(self, name, *_):
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None
folders = dict(zip({LENT_PACKAGES}, sys.argv[2:]))
sys.meta_path[:] = [Lender({{"byway": folders["byway"]}}), *sys.meta_path, Lender(folders)]
__import__("importlib").import_module("{HOST_MODULE}").serve(int(sys.argv[1]))
"""

host = importlib.import_module(HOST_MODULE)  # It lies beside us, so it goes by name.


def launch(order: Run, line: int) -> None:
    call, code = order["call"], EXIT_CANNOT_EXECUTE
    home, python = Home(call["home"]), os.fsdecode(call["python"])
    os.environb.clear()
    sandbox = call["sandbox"]
    os.environb.update(sealed(home, order["env"]) if sandbox else order["env"])
    try:
        _unpack_code(home, call["code"], call["code_folder"])
        if call["setup"]:
            folder, setup = call["prepared"], os.fsdecode(call["setup"])
            lock = hold_prepared(
                home, folder, call["layers"].decode(), setup, call["setup_sandbox"]
            )
            os.set_inheritable(lock, True)
            if os.path.exists(path := os.path.join(folder, python or VENV_PYTHON)):
                python = path
        if not (python or sandbox or any(name.startswith(READ_AT_START) for name in order["env"])):
            host.serve(line)
        python = os.path.expanduser(python) or sys.executable
        argv = [*sandbox, python, "-c", _BOOTSTRAP, str(line), *map(_folder_of, LENT_PACKAGES)]
        os.execvp(argv[0], argv)
    except BywayError as error:
        problem = error.message
    except OSError as error:
        code = EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else code
        problem = f"cannot start {python or 'Python'}: {error.strerror}"
    os.write(2, os.fsencode(f"byway: {problem}\n"))
    os._exit(code)


def _unpack_code(home: Home, code: bytes, folder: str) -> None:
    """Each interpreter has its own copy, so no task can spoil the code of another's."""
    remove_tree(folder)
    os.mkdir(folder, 0o700)
    blobs = Blobs(home)
    unpack(read_entries([msgspec.json.decode(code, type=Data)], blobs), blobs, folder)


def _folder_of(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(os.path.dirname(spec.origin))
