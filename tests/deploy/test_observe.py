import json

from rabbet.sandbox.bundled import DEPLOY
from tests.deploy.test_chart import env_of, pod_of, rendered, rules_of

EVERYTHING_ON = "--set=crds.install=true,scheduler.enabled=true,certManager.enabled=true,settings.reservedENIs=1"
REUSED_ACCOUNT = "--set=serviceAccount.create=false,serviceAccount.name=karpenter,serviceAccount.annotations.role=all"


def observing():
    return rendered(EVERYTHING_ON, REUSED_ACCOUNT, "--set=observe=true")


def test_one_value_installs_the_observer_and_nothing_else():
    kinds = ("Deployment", "Service", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    assert set(observing()) == {("ConfigMap", "rabbet-observation"), *((kind, "rabbet-observer") for kind in kinds)}
    pod = pod_of(observing(), "observer")
    assert (pod["serviceAccountName"], pod["containers"][0]["command"]) == ("rabbet-observer", ["rabbet-observer"])
    assert "annotations" not in observing()["ServiceAccount", "rabbet-observer"]["metadata"]
    assert "priorityClassName" not in pod
    assert observing()["Deployment", "rabbet-observer"]["spec"]["replicas"] == 1


def test_it_may_write_only_its_own_config_map():
    writing = [rule for rule in rules_of(observing()) if set(rule["verbs"]) - {"get", "list", "watch"}]
    assert [(rule["resources"], rule["resourceNames"]) for rule in writing] == [
        (["configmaps"], ["rabbet-observation"])
    ]
    assert not any("secrets" in rule["resources"] for rule in rules_of(observing()))


def test_it_may_watch_all_that_the_provisioner_decides_by():
    def watched(manifests, component):
        rules = [rule for rule in manifests["ClusterRole", f"rabbet-{component}"]["rules"] if "watch" in rule["verbs"]]
        return {(group, name) for rule in rules for group in rule["apiGroups"] for name in rule["resources"]}

    lacking = watched(rendered(EVERYTHING_ON), "provisioner") - watched(observing(), "observer")
    assert lacking == {("coordination.k8s.io", "leases")}


def test_it_forecasts_with_the_settings_that_the_provisioner_would_get():
    assert env_of(observing(), "observer") == env_of(rendered(EVERYTHING_ON), "provisioner")


def test_its_iam_policy_only_reads():
    statements = json.loads((DEPLOY / "aws/observer-policy.json").read_text())["Statement"]
    listed = (each["Action"] for each in statements)
    actions = [name for each in listed for name in (each if isinstance(each, list) else [each])]
    assert actions
    assert [name for name in actions if not name.partition(":")[2].startswith(("Describe", "Get"))] == []
