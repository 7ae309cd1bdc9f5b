"""The tests of a module share one `Site`, and each leaves it as it would like to find it."""

import pytest

from fleet.site import Site


@pytest.fixture(scope="module")
def site(isolated, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := item.funcargs.get("site")):
        report.sections += [(f"journal of {name}", it.log()) for name, it in site.servers.items()]
    return report
