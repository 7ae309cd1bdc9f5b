"""The script that docs/python.md opens with, as a new user meets it."""

import re

from lab import installing


def test_ten_lines_run_on_a_fresh_install_with_no_daemon(isolated, host, tmp_path):
    guide = (installing.CHECKOUT / "docs/python.md").read_text()
    script = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    assert len(script.splitlines()) == 10
    (host.cwd / "sizes.py").write_text(script)
    wheel = installing.build_wheel(installing.copy_source(tmp_path / "source"), tmp_path)
    programs = installing.install(wheel, tmp_path / "venv")
    assert list(programs.parent.glob("lib/*/site-packages/byway/py.typed"))
    del host.env["BYWAY_HOME"]
    host.env["PATH"] = "/usr/bin:/bin"
    assert host.run([programs / "python", "sizes.py"]).stdout == b"15\n"
    assert host.run([programs / "gather", "last"]).stdout.count(b"size(0)") == 8
