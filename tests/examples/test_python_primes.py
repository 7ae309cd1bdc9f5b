"""examples/primes, where each host installs numpy for itself from a folder of wheels."""

from lab import enclosure, installing


def test_a_recursive_job_runs_with_numpy_from_its_own_environment(lan, example):
    if not any(installing.WHEELS.glob("numpy-*.whl")):
        raise enclosure.Unavailable("numpy's wheel is missing: run `scripts/setup test`")
    hosts = lan.enrol(2)
    for host in hosts:
        offline = f'PIP_NO_INDEX = "1", PIP_FIND_LINKS = "{installing.WHEELS.as_uri()}"'
        quick = 'PIP_NO_COMPILE = "0"'  # To pip, this does mean "do not compile".
        with open(host.home / "config.toml", "a") as config:
            config.write(f"[task]\nenv = {{{offline}, {quick}}}\n")
        host.up("--slots", 1)
    lan.converge()
    primes = example("primes", hosts[0])
    done = primes.run(timeout=150)
    assert primes.shows(done.stdout), done
    assert [line.split()[0] for line in done.stdout.splitlines()[5:]] == [b"ash", b"birch"]
    for host in hosts:
        # It was compiled as it was imported, so this copy was used and not the daemon's.
        assert len(list(host.home.glob("setups/*/.venv/lib/*/*/numpy/__pycache__"))) == 1
        assert not list(host.home.glob("setups/*/.venv/lib/*/*/numpy/tests/__pycache__"))
