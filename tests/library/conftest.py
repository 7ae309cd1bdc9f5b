import sys
import textwrap

import pytest


@pytest.fixture
def write():
    """Put a source file in a host's folder."""

    def write(host, name, text):
        path = host.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def program(write):
    """Write a script with these definitions and this main part, and give its command line."""

    def program(host, definitions, main, name="app.py"):
        guarded = textwrap.indent(textwrap.dedent(main), "    ")
        head = "import os, sys, time\nimport byway\n"
        write(
            host,
            name,
            f'{head}{textwrap.dedent(definitions)}\nif __name__ == "__main__":\n{guarded}',
        )
        return [sys.executable, name]

    return program


@pytest.fixture
def python(program):
    """Run such a script, and give the lines that it printed."""

    def python(host, definitions, main, *arguments, **options):
        done = host.run([*program(host, definitions, main), *arguments], **options)
        return done.stdout.decode().splitlines()

    return python
