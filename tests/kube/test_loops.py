import socket
import threading

import pytest
import urllib3

from rabbet.kube import loops
from rabbet.kube.loops import dead_loops, run_forever
from rabbet.kube.workqueue import WorkQueue
from rabbet.program.probes import serve_probes
from rabbet.program.settings import Settings
from testkit.driver import until


@pytest.fixture(autouse=True)
def own_loops(monkeypatch):
    monkeypatch.setattr(loops, "_loops", set())


def test_a_loop_goes_on_after_any_exception_and_is_not_dead_once_stopped():
    outcomes, stopped = [KeyError("first"), RecursionError("second")], threading.Event()

    def step():
        if outcomes:
            raise outcomes.pop()
        stopped.set()

    run_forever("steady", step, stopped)

    assert stopped.wait(60)
    until(lambda: all(thread.name != "steady" for thread in threading.enumerate()), "the thread to end")
    assert dead_loops() == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_healthz_fails_and_names_a_loop_whose_thread_has_ended():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve_probes(Settings(bind_address="127.0.0.1", metrics_port=port, health_probe_port=port), lambda: True)
    url = f"http://127.0.0.1:{port}/healthz"
    assert urllib3.request("GET", url).status == 200

    def step():
        raise SystemExit

    run_forever("election", step)

    until(lambda: urllib3.request("GET", url).status == 500, "/healthz to fail")
    assert urllib3.request("GET", url).data == b"stopped or stuck: election\n"


def test_a_loop_counts_as_dead_only_while_its_step_is_overdue():
    stopped = threading.Event()
    run_forever("stuck", lambda: stopped.wait(60) and None, stopped, longest_step=0.01)

    until(lambda: dead_loops() == ["stuck"], "the loop to be overdue")
    stopped.set()
    until(lambda: dead_loops() == [], "the loop to recover")


def test_a_key_is_still_reconciled_after_the_wait_for_leadership_raised():
    queue, errors, reconciled = WorkQueue("turns"), [ValueError("unreadable")], threading.Event()

    def wait_for_leadership():
        if errors:
            raise errors.pop()

    queue.run(lambda key: reconciled.set(), wait_for_leadership=wait_for_leadership)
    queue.add("key")

    assert reconciled.wait(60)
    queue.close()
