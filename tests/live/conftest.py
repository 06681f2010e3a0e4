"""Fixtures for tests on a real control plane.

`cluster` is a full sandbox that all tests of a worker share; each test finds it empty. `control_plane` is only etcd
and the API server with the CRDs, shared by one module and not emptied. Both take the fields of
rabbet.sandbox.options.Options from a mark, and `cluster` also from an indirect parameter:

    pytestmark = pytest.mark.sandbox(register_extender=False, settings={"BATCH_IDLE_DURATION": "2s"})
"""

from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from rabbet.sandbox.options import BARE, Options
from testkit.driver import Cluster

FULL = Options(boot_seconds=1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        for cluster in {value for value in item.funcargs.values() if isinstance(value, Cluster)}:
            processes = cluster.sandbox.processes
            for name in processes.names():
                is_running = processes.pid(name)
                if not is_running or not name.startswith(("etcd", "kube-")):
                    title = f"End of the {name} log{'' if is_running else ' (not running)'}"
                    report.sections.append((title, processes.log_tail(name, 30)))
    return report


def _chosen(request, options):
    """The nearest mark wins, except that settings add up."""
    marks = [mark.kwargs for mark in reversed(list(request.node.iter_markers("sandbox")))]
    for choice in (*marks, getattr(request, "param", {})):
        options = replace(options, **choice | {"settings": options.settings | choice.get("settings", {})})
    return options


@pytest.fixture(scope="module")
def control_plane(request):
    with Cluster.start_temporary(_chosen(request, BARE)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _shared_cluster():
    """Gives an empty cluster with these options, replacing the sandbox if a test has left it beyond repair."""
    with ExitStack() as stack:
        shared = None

        def prepare(options):
            nonlocal shared
            reusable, shared = shared, None
            if reusable:
                reusable.reset()
                reusable.configure(**asdict(options))
            else:
                stack.close()
            shared = reusable or stack.enter_context(Cluster.start_temporary(options))
            return shared

        yield prepare


@pytest.fixture
def cluster(request, _shared_cluster):
    return _shared_cluster(_chosen(request, FULL))


@pytest.fixture(params=[{"register_extender": True}, {"register_extender": False}], ids=["registered", "unregistered"])
def either_cluster(request, _shared_cluster):
    """`cluster`, once with the extender registered in the scheduler and once without."""
    return _shared_cluster(_chosen(request, FULL))
