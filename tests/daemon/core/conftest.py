from itertools import count

import pytest

from byway.protocol.tasks import Ancestor, Spec, Task


@pytest.fixture(scope="session")
def new_task():
    numbers = count()

    def new_task(run="run", depth=1, owner="ash", **options):
        spec, ancestors = Spec([b"true"], **options), [Ancestor(run)] * depth
        return Task(f"task{next(numbers)}", run, owner, spec, ancestors=ancestors)

    return new_task
