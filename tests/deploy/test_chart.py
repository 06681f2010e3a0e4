import json
import tomllib
from functools import cache

import pytest

from rabbet.sandbox import chart
from rabbet.sandbox.bundled import DEPLOY, parse_manifests
from rabbet.sandbox.errors import SandboxError

REQUIRED = "--set=settings.clusterName=demo,image.repository=example.test/rabbet,crds.install=false"
PROGRAMS = ("provisioner", "extender", "webhook")


@cache
def rendered(*arguments):
    manifests = parse_manifests(chart.render(REQUIRED, *arguments))
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}


def pod_of(manifests, component):
    return manifests["Deployment", f"rabbet-{component}"]["spec"]["template"]["spec"]


def env_of(manifests, component):
    entries = pod_of(manifests, component)["containers"][0]["env"]
    assert len({entry["name"] for entry in entries}) == len(entries)
    return {entry["name"]: entry["value"] for entry in entries}


def rules_of(manifests):
    return [rule for manifest in manifests.values() for rule in manifest.get("rules", [])]


def test_the_plain_yaml_is_what_helm_renders():
    assert (DEPLOY / "rabbet.yaml").read_text() == chart.plain_yaml(), "run: python -m rabbet.sandbox.chart"


def test_the_chart_installs_this_release_and_its_commands():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]

    for program in PROGRAMS:
        (container,) = pod_of(rendered(), program)["containers"]
        assert container["image"] == f"example.test/rabbet:{project['version']}"
        assert container["command"][0] in project["scripts"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_survives_a_drain_and_keeps_off_the_nodes_that_rabbet_removes(program):
    deployment, pod = rendered()["Deployment", f"rabbet-{program}"], pod_of(rendered(), program)
    selector = deployment["spec"]["selector"]

    assert deployment["spec"]["replicas"] == 2
    assert rendered()["PodDisruptionBudget", f"rabbet-{program}"]["spec"]["selector"] == selector
    assert [spread["labelSelector"] for spread in pod["topologySpreadConstraints"]] == [selector, selector]
    assert pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
        {"matchExpressions": [{"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"}]}
    ]
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert ("lifecycle" in pod["containers"][0]) == (program != "provisioner")
    assert pod.get("dnsPolicy") == ("Default" if program == "provisioner" else None)


def test_no_role_has_a_wildcard_or_reaches_a_secret_other_than_its_own():
    rules = rules_of(rendered("--set=scheduler.enabled=true"))

    assert not any("*" in word for rule in rules for words in rule.values() for word in words)
    assert sorted(rule.get("resourceNames") for rule in rules if "secrets" in rule["resources"]) == [
        ["rabbet-extender-cert"],
        ["rabbet-webhook-cert"],
    ]


def test_irsa_and_the_accounts_name_reach_the_account_the_pod_and_both_bindings():
    role = "arn:aws:iam::111122223333:role/rabbet"
    manifests = rendered(
        "--set=serviceAccount.name=karpenter", rf"--set=serviceAccount.annotations.eks\.amazonaws\.com/role-arn={role}"
    )

    assert manifests["ServiceAccount", "karpenter"]["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": role}
    assert pod_of(manifests, "provisioner")["serviceAccountName"] == "karpenter"
    for kind in ("RoleBinding", "ClusterRoleBinding"):
        assert manifests[kind, "rabbet-provisioner"]["subjects"][0]["name"] == "karpenter"


def test_the_webhook_can_move_to_the_host_network_and_fail_closed():
    manifests = rendered("--set=webhook.hostNetwork=true,webhook.port=10260,webhook.failurePolicy=Fail")

    assert pod_of(manifests, "webhook")["hostNetwork"]
    assert {"name": "https", "containerPort": 10260} in pod_of(manifests, "webhook")["containers"][0]["ports"]
    assert env_of(manifests, "webhook")["HTTPS_PORT"] == "10260"
    assert manifests["MutatingWebhookConfiguration", "rabbet"]["webhooks"][0]["failurePolicy"] == "Fail"


def test_settings_become_text_and_a_programs_own_entry_wins():
    manifests = rendered(
        "--set-string=settings.clusterName=0123",
        "--set=settings.featureGates.spotToSpotConsolidation=true",
        "--set=provisioner.env[0].name=LOG_LEVEL,provisioner.env[0].value=debug",
    )

    env = env_of(manifests, "provisioner")
    assert (env["CLUSTER_NAME"], env["FEATURE_GATES"]) == ("0123", "SpotToSpotConsolidation=true")
    assert (env["LOG_LEVEL"], env_of(manifests, "webhook")["LOG_LEVEL"]) == ("debug", "info")


def test_with_cert_manager_the_programs_mount_its_certificates_and_touch_no_secret():
    manifests = rendered("--set=certManager.enabled=true,scheduler.enabled=true")

    def mounted(component):
        return [
            volume["secret"]["secretName"] for volume in pod_of(manifests, component)["volumes"] if "secret" in volume
        ]

    for program in ("webhook", "extender"):
        certificate = manifests["Certificate", f"rabbet-{program}"]["spec"]
        assert mounted(program) == [certificate["secretName"]]
        assert certificate["dnsNames"] == [f"rabbet-{program}.kube-system.svc"]
        assert ("Issuer", certificate["issuerRef"]["name"]) in manifests
        mounts = pod_of(manifests, program)["containers"][0]["volumeMounts"]
        assert env_of(manifests, program)["CERT_DIR"] in [mount["mountPath"] for mount in mounts]
    assert mounted("scheduler") == mounted("extender")
    assert manifests["MutatingWebhookConfiguration", "rabbet"]["metadata"]["annotations"] == {
        "cert-manager.io/inject-ca-from": "kube-system/rabbet-webhook"
    }
    assert not any("secrets" in rule["resources"] for rule in rules_of(manifests))


def test_the_service_monitor_finds_every_program():
    manifests = rendered("--set=serviceMonitor.enabled=true")
    monitor = manifests["ServiceMonitor", "rabbet"]["spec"]

    for program in PROGRAMS:
        service = manifests["Service", f"rabbet-{program}"]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_the_second_scheduler_differs_from_the_shipped_configuration_only_in_addresses():
    manifests = rendered("--set=scheduler.enabled=true")
    (second,) = parse_manifests(manifests["ConfigMap", "rabbet-scheduler"]["data"]["config.yaml"])
    (shipped,) = parse_manifests((DEPLOY / "scheduler-config.yaml").read_text())

    def behaviour(config):
        (extender,) = config["extenders"]
        return {**extender, "urlPrefix": None, "tlsConfig": None, "sample": config["percentageOfNodesToScore"]}

    assert behaviour(second) == behaviour(shipped)
    assert behaviour(shipped)["ignorable"]
    assert "bindVerb" not in behaviour(shipped)
    host = env_of(manifests, "extender")["CERT_HOSTS"]
    assert second["extenders"][0]["urlPrefix"] == f"https://{host}"
    assert shipped["extenders"][0]["tlsConfig"]["serverName"] == host
    assert env_of(manifests, "extender")["SCHEDULER_NAMES"] == "default-scheduler,rabbet-scheduler"


def test_the_second_scheduler_follows_the_clusters_version():
    manifests = rendered("--set=scheduler.enabled=true", "--kube-version=v1.33.5-eks-113cf36")

    assert pod_of(manifests, "scheduler")["containers"][0]["image"].endswith("/kube-scheduler:v1.33.5")


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("settings.clusterName=", "settings.clusterName"),
        ("image.repository=", "image.repository"),
        ("settings.clustername=demo", "clustername"),
        ("settings.batchIdleDuration=soon", "batchIdleDuration"),
        ("webhook.failurePolicy=ignore", "failurePolicy"),
        ("webhook.port=443", "port"),
        ("scheduler.name=default-scheduler", "scheduler/name"),
    ],
)
def test_a_missing_misspelt_or_wrong_value_is_refused_by_name(value, named):
    with pytest.raises(SandboxError, match=named):
        chart.render(REQUIRED, f"--set={value}")


def test_default_spread_reaches_both_programs_and_the_second_scheduler():
    spread = {"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
    config = {"podTopologySpread": {"defaultConstraints": [spread]}}
    manifests = rendered("--set=scheduler.enabled=true", f"--set-json=settings.schedulerConfig={json.dumps(config)}")

    assert [json.loads(env_of(manifests, each)["SCHEDULER_CONFIG"]) for each in PROGRAMS[:2]] == [config] * 2
    (second,) = parse_manifests(manifests["ConfigMap", "rabbet-scheduler"]["data"]["config.yaml"])
    assert second["profiles"][0]["pluginConfig"][0]["args"]["defaultConstraints"] == [spread]
