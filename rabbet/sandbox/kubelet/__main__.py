"""Runs the sandbox's kubelets until told to stop."""

import argparse
import signal
import threading
from pathlib import Path

from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.program.logs import configure_logs
from rabbet.program.settings import LogLevel
from rabbet.sandbox.ec2.control import Ec2Control
from rabbet.sandbox.kubelet.machines import Machines
from rabbet.sandbox.kubelet.nodes import Nodes
from rabbet.sandbox.kubelet.objects import NODE, POD
from rabbet.sandbox.kubelet.pods import Pods
from rabbet.sandbox.kubelet.volumes import Volumes

# This one client stands for up to a thousand.
_QPS = 5000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rabbet.sandbox.kubelet", description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="where kubelet.ready is written")
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--ec2", required=True, help="the simulated EC2's URL")
    parser.add_argument("--boot-seconds", type=float, default=3)
    arguments = parser.parse_args()
    ready_file = arguments.dir / "kubelet.ready"
    ready_file.unlink(missing_ok=True)
    configure_logs(LogLevel.INFO)

    client = Client.connect(arguments.kubeconfig, agent="sandbox-kubelet", qps=_QPS, burst=_QPS)
    machines = Machines(Ec2Control(arguments.ec2))
    nodes, pods = Informer(client, NODE), Informer(client, POD, query={"fieldSelector": "spec.nodeName!="})
    volumes = Volumes(client, machines, nodes)
    kubelets = Nodes(client, machines, nodes, pods, arguments.boot_seconds)
    runtimes = Pods(client, machines, nodes, pods, volumes)
    machines.start()
    for cache in [cache.start() for cache in (nodes, pods, *volumes.caches)]:
        cache.wait_until_synced()
    machines.synced.wait()
    for part in (volumes, kubelets, runtimes):
        part.start()

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    ready_file.touch()
    stop.wait()


if __name__ == "__main__":
    main()
