"""Observe mode in a sandbox, as the chart installs it: its own rights and environment, with the pod as a process."""

import sys
from functools import cache

from rabbet.sandbox import chart
from rabbet.sandbox.bundled import parse_manifests
from rabbet.sandbox.credentials import write_kubeconfig
from rabbet.sandbox.ec2.account import CLUSTER_NAME, CONTROLLER_KEY_ID
from rabbet.sandbox.layout import HOST, free_port_block
from rabbet.sandbox.processes import Command
from rabbet.state.observation import NAME, OBSERVATION_MAP
from testkit.driver import until

OBSERVER, NAMESPACE = "observer", "kube-system"


@cache
def manifests():
    values = f"--set=observe=true,settings.clusterName={CLUSTER_NAME},image.repository=example.test/rabbet"
    return parse_manifests(chart.render(values))


def start(cluster, **settings):
    """Returns once it has saved its first observation."""
    (deployment,) = (each for each in manifests() if each["kind"] == "Deployment")
    cluster.apply([each for each in manifests() if each["kind"] not in ("Deployment", "Service")])
    spec, layout, port = deployment["spec"]["template"]["spec"], cluster.layout, str(free_port_block())
    path = cluster.path("ServiceAccount", f"{spec['serviceAccountName']}/token", NAMESPACE)
    token = cluster.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
    write_kubeconfig(layout.kubeconfig_of(OBSERVER), layout, token)
    env = {each["name"]: each["value"] for each in spec["containers"][0]["env"]} | layout.aws_env(CONTROLLER_KEY_ID)
    env |= {"KUBECONFIG": str(layout.kubeconfig_of(OBSERVER)), "BIND_ADDRESS": HOST}
    env |= {"METRICS_PORT": port, "HEALTH_PROBE_PORT": port, "PRICES_FILE": cluster.options.prices or ""}
    env |= cluster.options.settings_of("provisioner") | settings
    cluster.sandbox.processes.start(OBSERVER, Command([sys.executable, "-m", "provisioner.observer"], env))
    until(lambda: cluster.sandbox.check_running(OBSERVER) or observation(cluster), "the first observation", 300)


def observation(cluster):
    return cluster.client.get(OBSERVATION_MAP, f"{NAMESPACE}/{NAME}").observation


def stop(cluster):
    cluster.sandbox.processes.stop([OBSERVER], grace_seconds=0)
    cluster.delete("ConfigMap", NAME, NAMESPACE)
