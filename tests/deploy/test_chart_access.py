"""Who may call the programs, and what the API server enforces without them."""

import pytest

from rabbet.sandbox import chart
from rabbet.sandbox.bundled import parse_manifests
from rabbet.sandbox.errors import SandboxError
from tests.deploy.test_chart import REQUIRED, env_of, pod_of, rendered

ANYONE = "anyone"
CONTROL_PLANE = {"ipBlock": {"cidr": "192.0.2.0/28"}}
MONITORING = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}


def admitted(manifests, component, port_name):
    """The peers that may connect to a port of the program."""
    template = manifests["Deployment", f"rabbet-{component}"]["spec"]["template"]
    (port,) = [each for each in template["spec"]["containers"][0]["ports"] if each["name"] == port_name]
    policies = [
        each["spec"]
        for (kind, _), each in manifests.items()
        if kind == "NetworkPolicy"
        and each["spec"]["podSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    ]
    assert all(policy["policyTypes"] == ["Ingress"] for policy in policies)
    rules = [rule for each in policies for rule in each["ingress"] if {"port": port["containerPort"]} in rule["ports"]]
    if not policies or any(not rule.get("from") for rule in rules):
        return ANYONE
    return [peer for rule in rules for peer in rule["from"]]


def test_by_default_the_extender_is_closed_and_the_control_plane_prometheus_and_probes_get_through():
    assert admitted(rendered(), "extender", "https") == []
    assert admitted(rendered(), "webhook", "https") == ANYONE
    for program in ("provisioner", "extender", "webhook"):
        assert admitted(rendered(), program, "metrics") == admitted(rendered(), program, "health") == ANYONE


def test_no_default_policy_opens_the_webhook_that_the_operators_own_has_closed():
    assert [name for kind, name in rendered() if kind == "NetworkPolicy"] == ["rabbet-extender"]


def test_whichever_scheduler_is_set_up_reaches_the_extender():
    manifests = rendered("--set=scheduler.enabled=true")
    selector = manifests["Deployment", "rabbet-scheduler"]["spec"]["selector"]
    assert admitted(manifests, "extender", "https") == [{"podSelector": selector}]
    assert admitted(rendered("--set=extender.registered=true"), "extender", "https") == ANYONE


def test_each_port_can_be_kept_to_its_callers():
    manifests = rendered(
        "--set=networkPolicy.webhookFrom[0].ipBlock.cidr=192.0.2.0/28,webhook.port=10260",
        "--set=networkPolicy.extenderFrom[0].ipBlock.cidr=192.0.2.0/28,extender.registered=true",
        "--set=networkPolicy.metricsFrom[0].namespaceSelector.matchLabels.team=monitoring",
    )
    assert admitted(manifests, "webhook", "https") == admitted(manifests, "extender", "https") == [CONTROL_PLANE]
    for program in ("provisioner", "extender", "webhook"):
        assert (admitted(manifests, program, "metrics"), admitted(manifests, program, "health")) == (
            [MONITORING],
            ANYONE,
        )


def test_client_certificates_reach_the_servers_and_the_second_scheduler():
    values = "--set=webhook.clientCASecret=ca,extender.clientCASecret=ca,scheduler.enabled=true"
    with pytest.raises(SandboxError, match=r"set scheduler\.clientCertSecret"):
        chart.render(REQUIRED, values)
    manifests = rendered(values, "--set=scheduler.clientCertSecret=own")
    (config,) = parse_manifests(manifests["ConfigMap", "rabbet-scheduler"]["data"]["config.yaml"])

    def secret_at(component, path):
        pod = pod_of(manifests, component)
        (name,) = [
            each["name"] for each in pod["containers"][0]["volumeMounts"] if path.startswith(each["mountPath"] + "/")
        ]
        return next(volume["secret"]["secretName"] for volume in pod["volumes"] if volume["name"] == name)

    assert secret_at("webhook", env_of(manifests, "webhook")["CLIENT_CA_FILE"]) == "ca"
    assert secret_at("scheduler", config["extenders"][0]["tlsConfig"]["keyFile"]) == "own"


@pytest.mark.parametrize(("version", "is_served"), [("v1.29.15-eks-113cf36", False), ("v1.30.0-eks-113cf36", True)])
def test_the_admission_policy_is_installed_where_it_is_served(version, is_served):
    assert (("ValidatingAdmissionPolicy", "rabbet-protect") in rendered(f"--kube-version={version}")) == is_served
