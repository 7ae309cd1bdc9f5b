"""Slurm, through `sbatch`, `squeue` and `scancel`.

The script goes to `sbatch` on stdin. Slurm shows a job's script only to its user and to operators.
"""

import math
import os
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise

import trio

from byway.daemon.growth.lenders import ANSWER_SECONDS, REASON_CHARS_MAX, Job, Shape, job_name
from byway.protocol.errors import BywayError
from byway.protocol.growth import Order
from byway.protocol.text import clip, format_duration, printable

# All that the commands, and through `sbatch` the jobs, get of anyone's environment.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LD_LIBRARY_PATH|SBATCH_\w+|SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)"
)
_ONE_JOB_EACH = "each job is one node; say how many with `byway grow slurm --nodes N`"
_OURS = {
    ("-N", "--nodes"): _ONE_JOB_EACH,
    ("-a", "--array"): _ONE_JOB_EACH,
    ("-n", "--ntasks"): "a job is one daemon; give it CPUs with --cpus-per-task",
    ("-J", "--job-name"): "Byway finds its jobs by their names; use --comment",
    ("-M", "--clusters"): "set SLURM_CLUSTERS, which squeue and scancel read too",
    ("-W", "--wait"): "put --wait before the `--`",
    ("-Q", "--quiet"): "Byway needs the job's id from it",
    ("--test-only",): "put --dry-run before the `--`",
    ("--requeue",): "a node cannot join twice; --auto replaces one that is gone",
    ("--wrap",): "Byway writes the job's script",
}
_OVER = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT"),
)
_FIELDS = ("Name", "JobID", "State", "TimeLeft", "exit_code", "NodeList", "Reason")
_TIME = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


def passed_on(env: Mapping[str, str]) -> dict[str, str]:
    chosen = {name: value for name, value in env.items() if _PASSED_ON.fullmatch(name)}
    if clusters := chosen.pop("SBATCH_CLUSTERS", ""):
        chosen["SLURM_CLUSTERS"] = clusters
    refused = ("SBATCH_ARRAY_INX", "SBATCH_WAIT")  # As their options are.
    return {k: value for k, value in chosen.items() if value.isprintable() and k not in refused}


def allotment(env: Mapping[str, str]) -> Shape:
    """Inside a job: what Slurm gave it."""

    def number(name: str) -> int:
        return int(env[name]) if env.get(name, "").isdecimal() else 0

    slots = number("SLURM_CPUS_ON_NODE") or 1
    listed = len(env.get("SLURM_JOB_GPUS", "").replace(",", " ").split())
    megabytes = number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * slots
    return Shape(slots, number("SLURM_GPUS_ON_NODE") or listed, megabytes << 20)


class Slurm:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._given = _parse(order.options)
        for spellings, hint in _OURS.items():
            for option in self._given:  # It takes the start of a long option for the whole.
                if any(spelling.startswith(option) for spelling in spellings):
                    raise BywayError(f"sbatch's {option} cannot be used here", hint)

    def shape(self) -> Shape:
        def number(pattern: str, *options: str) -> int:
            found = (re.search(pattern, self._given.get(option, "")) for option in options)
            return next((int(match[1] or 1) for match in found if match), 0)

        order = self._order
        slots = number(r"^(\d{1,4})$", "-c", "--cpus-per-task")
        gpus = number(r"(?:^|:)(\d{1,3})$", "-G", "--gpus", "--gpus-per-node", "--gpus-per-task")
        gpus = gpus or number(r"(?:^|,)gpu(?::[^,:]+?)??(?::(\d{1,3}))?(?:,|$)", "--gres")
        return Shape(slots or order.slots or 1, gpus or order.gpus, order.memory)

    def _sbatch(self, name: str) -> list[str]:
        """A later option beats an earlier one."""
        order = self._order
        argv = ["sbatch", "--parsable"]
        argv += [] if "SBATCH_OUTPUT" in order.env else ["--output=/dev/null"]
        argv += [f"--cpus-per-task={order.slots}"] if order.slots else []
        argv += [f"--gres=gpu:{order.gpus}"] if order.gpus else []
        argv += [f"--mem={math.ceil(order.memory / (1 << 20))}M"] if order.memory else []
        argv += [f"--time={math.ceil(order.time / 60)}"] if order.time else []
        ours = ["--nodes=1", "--ntasks=1", "--no-requeue", f"--job-name={job_name(name)}"]
        return [*argv, *order.options, *ours]

    def rehearse(self, name: str) -> str:
        return f"{shlex.join(self._sbatch(name))} < job.sh"

    async def check(self) -> None:
        await self._run([*self._sbatch("trial"), "--test-only"], "#!/bin/sh\n")

    async def submit(self, name: str, script: str) -> str:
        said = await self._run(self._sbatch(name), script)
        if not (found := re.search(r"^(\d+)(;.*)?$", said, re.MULTILINE)):
            raise BywayError(f"sbatch gave no job's id, but {clip(said, REASON_CHARS_MAX)!r}")
        return found[1]

    async def look(self, names: list[str]) -> dict[str, Job]:
        by_job_name = {job_name(name): name for name in names}
        fields = ",".join(f"{field}:|" for field in _FIELDS)
        argv = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}"]
        said = await self._run([*argv, f"--name={','.join(by_job_name)}", f"--Format={fields}"])
        rows = ([cell.strip() for cell in line.split("|")] for line in said.splitlines())
        return {
            by_job_name[row[0]]: _job(*row[1 : len(_FIELDS)])
            for row in rows
            if len(row) >= len(_FIELDS) and row[0] in by_job_name
        }

    async def cancel(self, name: str) -> None:
        await self._run(["scancel", f"--user={os.getuid()}", f"--name={job_name(name)}"])

    async def _run(self, argv: list[str], stdin: str = "") -> str:
        order = self._order
        try:
            with trio.fail_after(ANSWER_SECONDS):
                done = await trio.run_process(
                    argv,
                    stdin=stdin.encode(),
                    capture_stdout=True,
                    capture_stderr=True,
                    check=False,
                    env=passed_on(os.environ) | order.env,
                    cwd=order.cwd if os.access(order.cwd, os.X_OK) else "/",
                )
        except trio.TooSlowError:
            late = f"{argv[0]} did not answer within {format_duration(ANSWER_SECONDS)}"
            raise BywayError(late, "see `scontrol ping`") from None
        except OSError as error:
            hint = "this node needs Slurm's client programs on PATH; see `byway grow slurm --help`"
            raise BywayError(f"cannot run {argv[0]}: {error.strerror}", hint) from None
        if done.returncode:
            said = "; ".join(printable(line) for line in done.stderr.splitlines() if line.strip())
            problem = clip(said, REASON_CHARS_MAX) or f"{argv[0]} exited with {done.returncode}"
            raise BywayError(problem, "those are Slurm's words; --dry-run shows what it is given")
        return done.stdout.decode(errors="replace")


def _parse(words: list[str]) -> dict[str, str]:
    """Each option with its value. A word that is neither would be taken for the script."""
    given = {}
    for before, word in pairwise(["", *words]):
        if word.startswith("--") and word != "--":
            option, _, given[option] = word.partition("=")
        elif word.startswith("-") and word.strip("-"):
            given[word[:2]] = word[2:]
        elif given.get(before) == "" and word != "--":
            given[before] = word
        else:
            hint = "after `--` give only options; Byway writes the job's script"
            raise BywayError(f"{word!r} is not an option of sbatch", hint)
    return given


def _job(number: str, state: str, left: str, status: str, host: str, why: str) -> Job:
    reason = state if why in ("", "None") else f"{state} ({why})"
    job = Job(number, state == "RUNNING", state in _OVER, printable(reason), printable(host))
    if job.over and status.isdecimal():
        return job._replace(exit_code=int(status) >> 8)
    return job._replace(time_left=_seconds(left)) if job.running else job


def _seconds(text: str) -> float:
    """A job that is past its limit has INVALID."""
    if not (found := _TIME.fullmatch(text)):
        return 0.0 if text == "INVALID" else math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds
