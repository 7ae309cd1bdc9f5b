"""What surrounds an attempt on its executor: its folders, and its output files."""

import os
from contextlib import suppress

from msgspec.structs import replace

from byway.daemon.worker.folders import SpareFolders
from byway.daemon.worker.orders import Exit
from byway.files.blobs import Blobs
from byway.files.home import Home, remove
from byway.files.removal import remove_tree
from byway.files.scan import scan_changes, scan_folder, scan_globs
from byway.files.secrets import Secrets
from byway.files.trees import Snapshot, Source, check_blobs, read_blobs, read_entries
from byway.files.unpack import unpack
from byway.protocol.ids import content_digest
from byway.protocol.queries import Stream
from byway.protocol.tasks import Outcome, Spec, State
from byway.protocol.text import printable

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
PER_TASK = ("BYWAY_ITEM", "BYWAY_REJECTED")  # Tasks that differ only in these share a setup.
SPARE_FOLDERS_MAX = 64
STDIN_NAME = ".stdin"
UNPREPARED_NAME = ".unprepared"  # There until what `--setup` made is in the attempt's folder.


def spool_path(home: Home, attempt: str, stream: Stream) -> str:
    return f"{home.spool}/{attempt}.{stream}"


def value_path(home: Home, attempt: str) -> str:
    return f"{home.spool}/{attempt}.value"


def grants_path(home: Home, attempt: str) -> str:
    return f"{home.spool}/{attempt}.grants"


def clear_spool(home: Home, attempt: str) -> None:
    remove(grants_path(home, attempt))
    remove(value_path(home, attempt))
    for stream in STREAMS:
        remove(spool_path(home, attempt, stream))


class Workspaces:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._secrets = Secrets(home)
        self._spares = SpareFolders(f"{home.empties}/folder", SPARE_FOLDERS_MAX)
        self._bare: set[str] = set()  # The attempts whose folders may become spares.

    def folders(self, attempt: str) -> tuple[str, str]:
        return f"{self._home.work}/{attempt}", f"{self._home.work}/{attempt}.tmp"

    def unprepared(self, attempt: str) -> str:
        return f"{self.folders(attempt)[1]}/{UNPREPARED_NAME}"

    def folder(self, spec: Spec, attempt: str) -> bytes:
        return spec.cwd or os.fsencode(self.folders(attempt)[0])

    def _versions(self, spec: Spec, attempt: str) -> list[str]:
        return [f"{name} {self._secrets.version(name, attempt)}" for name in sorted(spec.secrets)]

    def _hold_secrets(self, spec: Spec, attempt: str) -> None:
        """A prepared folder's lock file names those that went into it, for `gc` to compare."""
        self._secrets.hold(spec.secrets, attempt)
        if spec.setup:
            lock = f"{self.prepared_folder(spec, attempt)}.lock"
            with open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write("\n".join(self._versions(spec, attempt)))

    def prepared_folder(self, spec: Spec, attempt: str) -> str:
        """Where `--setup` leaves its result, for all tasks that agree on what goes into it."""
        given = [
            part for entry in sorted(spec.env.items()) for part in entry if entry[0] not in PER_TASK
        ]
        if spec.secrets:  # It may write them into files. No variable has an empty name.
            given += ["", *self._versions(spec, attempt)]
        # What a sandbox made is not for the unconfined to run, nor for one that was given less.
        rights = [f"{spec.network} {sorted(spec.secrets)}"] if spec.sandbox else []
        key = content_digest(*rights, spec.setup, *(tree.blob for tree in spec.files), "", *given)
        return f"{self._home.setups}/{key}"

    def prepare(self, spec: Spec, attempt: str) -> None:
        """Slow if the spec has blobs. A task gets copies, so it cannot spoil what others use."""
        folder, temporary = self.folders(attempt)
        if spec.files:
            remove_tree(folder)  # An earlier life may have been cut off in this.
        for path in (folder, temporary):
            if spec.is_bare:
                self._bare.add(attempt)
                self._spares.make(path)
            else:
                os.makedirs(path, mode=0o700, exist_ok=True)
        if spec.sandbox and spec.function:  # It may write this file, but not make it.
            os.close(os.open(value_path(self._home, attempt), os.O_CREAT, 0o600))
        if spec.secrets:
            self._hold_secrets(spec, attempt)
        if spec.setup:
            os.close(os.open(self.unprepared(attempt), os.O_CREAT, 0o600))
            if not os.path.exists(f"{self.prepared_folder(spec, attempt)}.done"):
                # The attempt will unpack them, but only we can fetch a damaged one again.
                entries = read_entries(spec.files, self._blobs)
                check_blobs([entry.content for entry in entries], self._blobs)
        elif spec.files:
            unpack(read_entries(spec.files, self._blobs), self._blobs, folder)
        if spec.stdin.blob:
            with open(f"{temporary}/{STDIN_NAME}", "wb") as file:
                for pieces in read_blobs([spec.stdin], self._blobs):
                    file.writelines(pieces)

    def harvest(self, spec: Spec, attempt: str, outcome: Outcome) -> Outcome:
        """Slow. The outcome with what `--fetch` and `--patch` ask for, stored as blobs."""
        folder, outcome = os.fsdecode(self.folder(spec, attempt)), replace(outcome)
        if spec.fetch:
            snapshot, unmatched = scan_globs(folder, [os.fsdecode(glob) for glob in spec.fetch])
            outcome.files = self._blobs.take(snapshot, abandoned=not spec.cwd)
            if unmatched and outcome.state is State.SUCCEEDED:
                outcome.reason = printable(f"no file matches --fetch {', '.join(unmatched)}")
        if spec.patch and spec.setup and os.path.exists(self.unprepared(attempt)):
            # The command never began. Its empty folder must not read as "delete everything".
            outcome.changes = self._blobs.store(Snapshot([], {}))
        elif spec.patch:
            before = read_entries(spec.files, self._blobs)
            old: Source = self._blobs
            ask_git = not spec.sandbox  # We are not confined, and git obeys a planted .git/config.
            if spec.setup and os.path.exists(f"{self.prepared_folder(spec, attempt)}.done"):
                kept = [entry.path for entry in before]
                prepared_folder = self.prepared_folder(spec, attempt)
                old = prepared = scan_folder(prepared_folder, keep=kept, ask_git=ask_git)
                before = prepared.entries
                if spec.function:  # It uses the environment where it is.
                    before = [entry for entry in before if entry.path.split(b"/")[0] != b".venv"]
            changes = scan_changes(folder, before, old, ask_git=ask_git)
            outcome.changes = self._blobs.take(changes, abandoned=True)
        return outcome

    def unprepare(self, attempt: str) -> None:
        """It never began, though its worker may have got as far as its folders."""
        for folder in self.folders(attempt):
            with suppress(OSError):
                os.rmdir(folder)

    def clear(self, attempt: str, ended: Exit | None) -> list[str]:
        """Remove what is quick to remove. Gives the folders that are left for `remove_tree`."""
        if ended and ended.get("tidy") and not ended["stopped"]:
            for stream in STREAMS:
                if ended[stream]:
                    remove(spool_path(self._home, attempt, stream))
            if ended.get("value"):
                remove(value_path(self._home, attempt))
            return []
        self._secrets.release(attempt)
        clear_spool(self._home, attempt)
        left, bare = [], attempt in self._bare
        self._bare.discard(attempt)
        for folder in self.folders(attempt):
            try:
                if not (bare and self._spares.take_back(folder)):
                    os.rmdir(folder)
            except FileNotFoundError:
                pass
            except OSError:
                left.append(folder)
        return left

    def attempts(self) -> set[str]:
        """Those that have folders."""
        return {name.removesuffix(".tmp") for name in os.listdir(self._home.work)}
