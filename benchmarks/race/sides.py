"""Starts one autoscaler, at its default settings, on a sandbox of its own."""

import fcntl
import re
import socket
import struct
import time
from contextlib import contextmanager, suppress

import urllib3

from benchmarks.race.scenarios import BOOT_SECONDS
from rabbet.sandbox.ec2.account import CLUSTER_NAME
from rabbet.sandbox.layout import HOST, PROGRAMS
from rabbet.sandbox.options import Options
from rabbet.sandbox.processes import Command
from testkit import observer
from testkit.driver import Cluster, condition, until
from testkit.manifest_builders import node_class
from testkit.process_usage import cpu_seconds, memory_mib

KARPENTER, RABBET, WITH_EXTENDER, OBSERVER = SIDES = ("karpenter", "rabbet", "rabbet-extender", "observer")
WITH_KARPENTER = (KARPENTER, OBSERVER)
"""The last side is Karpenter with Rabbet in observe mode beside it."""
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def _has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def bring_up_loopback():
    """A new network namespace starts with it down."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", _UP_LOOPBACK_RUNNING))


def start_karpenter(cluster, binary):
    if not _has_only_loopback():
        raise SystemExit("Karpenter listens on every interface, so it runs only where loopback is the only one.")
    env = cluster.layout.aws_env() | {"KUBECONFIG": str(cluster.kubeconfig), "CLUSTER_NAME": CLUSTER_NAME}
    env |= dict.fromkeys(("LEADER_ELECTION_NAMESPACE", "SYSTEM_NAMESPACE"), "kube-system")
    cluster.sandbox.processes.start(KARPENTER, Command([str(binary)], env))


@contextmanager
def running(side, arguments, pool, **options):
    """Yields the cluster once the NodePool is Ready and prices are loaded."""
    defaults = {
        "programs": () if side in WITH_KARPENTER else PROGRAMS,
        "register_extender": side == WITH_EXTENDER,
        "real_time": True,
        "boot_seconds": BOOT_SECONDS,
        "prices": arguments.prices and str(arguments.prices),
        "settings": dict(each.split("=", 1) for each in arguments.set),
    }
    with Cluster.start_temporary(Options(**defaults | options)) as cluster:
        try:
            if side in WITH_KARPENTER:
                cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", arguments.karpenter_crds)
                cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
                start_karpenter(cluster, arguments.karpenter)
            _wait_for_prices(cluster, side)
            cluster.apply(node_class(), pool)
            until(lambda: condition(cluster.get("NodePool", "default"), "Ready").get("status") == "True", "Ready", 300)
            if side == OBSERVER:
                observer.start(cluster, SAVE_INTERVAL="1s")
            yield cluster
        finally:
            for name in _processes(cluster):
                arguments.result.with_suffix(f".{name}.log").write_text(cluster.log(name))


def _price_pages(cluster, side):
    if side not in WITH_KARPENTER:
        return len(cluster.ec2.calls("GetProducts"))
    # It has the account's own keys, whose calls EC2 does not record.
    with suppress(urllib3.exceptions.HTTPError):
        metrics = urllib3.request("GET", f"http://{HOST}:8080/metrics", timeout=30).data.decode()
        return re.findall(r'aws_sdk_go_request_total\{action="GetProducts".*', metrics)
    return None


def _wait_for_prices(cluster, side):
    def are_listed():
        pages = _price_pages(cluster, side)
        time.sleep(5)
        return pages and pages == _price_pages(cluster, side)

    until(are_listed, "prices to be listed", 300)


def _processes(cluster):
    return [name for name in cluster.sandbox.processes.names() if name in (*PROGRAMS, KARPENTER, OBSERVER)]


def usage(cluster):
    """The CPU seconds so far and the peak memory of all of the autoscaler's processes."""
    cluster.sandbox.check_running(*_processes(cluster))
    pids = [pid for name in _processes(cluster) for pid in cluster.sandbox.processes.pids(name)]
    return cpu_seconds(pids), memory_mib(pids, "VmHWM")


def control_plane_load(cluster, seconds):
    """The cores that everything but the autoscaler uses over the next few seconds."""
    processes = cluster.sandbox.processes
    pids = [pid for name in processes.names() if name not in _processes(cluster) for pid in processes.pids(name)]
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds
