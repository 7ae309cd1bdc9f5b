"""Bringing Byway along, and reading Slurm."""

import hashlib
import io
import json
import math
import subprocess
import zipfile

import pytest

from byway.daemon.growth import bootstrap, slurm
from byway.daemon.growth.lenders import Shape
from byway.peers.bundle import pack
from byway.protocol.growth import Order
from byway.protocol.versions import RELEASE
from lab import installing


@pytest.mark.heavy
def test_pip_stands_in_for_packages_that_were_built_for_another_python(tmp_path, monkeypatch):
    pack(packed := io.BytesIO())
    with zipfile.ZipFile(packed) as ours, zipfile.ZipFile(tmp_path / "foreign", "w") as foreign:
        for name in ours.namelist():
            foreign.writestr(name.replace(".cpython-3", ".cpython-9"), ours.read(name))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(installing.WHEELS))
    python = bootstrap.install(zipfile.ZipFile(foreign.filename), str(tmp_path / "venv"))
    said = subprocess.check_output([python, "-Im", "byway.cli.main", "--version"], text=True)
    assert said == f"byway {RELEASE}\n"
    assert not [*tmp_path.rglob("*.cpython-9*")]


def test_the_bundle_passes_only_between_the_sponsor_and_an_open_invitation(site):
    (site.engine.folder / "hold").touch()
    site.grow()
    last_call = (site.engine.folder / "1.sh").read_text().splitlines()[-2]
    plan = json.loads(eval(last_call.removeprefix("main")))
    program = (
        "import io, json, sys; from byway.daemon.growth.bootstrap import download;"
        "download(plan := json.load(sys.stdin), plan['addresses'][0], io.BytesIO())"
    )

    def fetch(**changes):
        given = json.dumps(plan | changes).encode()
        return site.machines[0].run(["python", "-c", program], input=given, check=False).stderr

    assert b"another node answers there" in fetch(certificate=hashlib.sha256().hexdigest())
    assert b"it hung up" in fetch(request=plan["request"][:-32] + "00" * 16)
    assert fetch() == b""
    site.ash.byway("grow", "release", "--all")
    assert b"it hung up" in fetch()


@pytest.mark.parametrize(
    ("options", "slots", "gpus"),
    [
        ("", 1, 0),
        ("-c 8 --gres=gpu", 8, 1),
        ("-c8 --gres gpu:2", 8, 2),
        ("--cpus-per-task=4 --gres=tmp:9,gpu:a100:3", 4, 3),
        ("--gres=gpu:a100 --exclusive", 1, 1),
        ("--gpus a10:2 -p gpu", 1, 2),
    ],
)
def test_a_jobs_shape_is_read_from_its_options(options, slots, gpus):
    assert slurm.Slurm(Order("slurm", options=options.split())).shape() == Shape(slots, gpus, 0)


def test_a_node_has_what_slurm_gave_its_job():
    env = {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "100", "SLURM_JOB_GPUS": "2,3"}
    assert slurm.allotment(env) == Shape(4, 2, 400 << 20)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0:59", 59),
        ("1:02:03", 3723),
        ("2-00:00:01", 172801),
        ("UNLIMITED", math.inf),
        ("INVALID", 0),
    ],
)
def test_the_time_left_is_read_in_each_of_slurms_forms(text, seconds):
    assert slurm._seconds(text) == seconds


def test_no_key_in_the_environment_goes_to_a_job():
    env = {"PATH": "/bin", "SBATCH_ACCOUNT": "x", "ANTHROPIC_API_KEY": "k", "SLURM_JOB_ID": "7"}
    env["SBATCH_ARRAY_INX"] = "1-3"
    assert slurm.passed_on(env) == {"PATH": "/bin", "SBATCH_ACCOUNT": "x"}
