from datetime import timedelta

import msgspec
import pytest
import yaml

from rabbet.admission.impact import class_impact
from rabbet.api import names
from rabbet.api.core.workloads import decode_disruption_budget
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.cli.commands.diff import show_diff
from rabbet.cli.commands.status import show_status
from rabbet.cli.commands.why import show_node, show_pod
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.cloud.aws.instance_types.unavailable import OfferingScope, Unavailable
from rabbet.files.errors import InputError
from rabbet.reports.diff import make_diff
from rabbet.reports.errors import ReportError
from rabbet.reports.proposal import read_proposal
from rabbet.reports.status import make_status
from rabbet.reports.why_node import explain_node, find_node
from rabbet.reports.why_pod import explain_pod, find_pod
from testkit.manifest_builders import old_pool
from testkit.manifests import node_class, node_pool, pod_budget
from tests.builders import NOW, pod, replicas
from tests.reports.views import CONSOLIDATING, machine, view

PROTECTED = {names.DO_NOT_DISRUPT: "true"}


@pytest.fixture
def shown(capsys):
    def show(function, answer, cluster):
        function(answer, cluster)
        return capsys.readouterr().out

    return show


def why_pod(cluster, name="p"):
    return explain_pod(find_pod(cluster, name, "default"), cluster)


def why_node(cluster, name="a"):
    return explain_node(find_node(cluster, name), cluster)


def test_why_pod_tells_never_from_not_now_and_puts_the_nearest_miss_first(shown):
    pools = [
        node_pool("gpu", template={"taints": [{"key": "gpu", "effect": "NoSchedule"}]}),
        node_pool("small", types=["m5.large"]),
        node_pool("sold-out", types=["m5.2xlarge"]),
    ]
    block = Unavailable(
        OfferingScope("m5.2xlarge", "", "on-demand"), "InsufficientInstanceCapacity", NOW.timestamp() + 60
    )
    cluster = view([pod("p", cpu="6")], [machine("a", "m5.large")], pools, blocks=(block,))
    answer = why_pod(cluster)
    assert [(each.node_pool, each.code, each.temporary) for each in answer.pools][:3] == [
        ("sold-out", "unavailable", True),
        ("small", "resources", False),
        ("gpu", "taint", False),
    ]
    assert (answer.state, answer.needs, answer.existing_nodes) == ("unschedulable", ["6 CPU"], {"resources": 1})
    assert "Smallest fix: allow more types" in shown(show_pod, answer, cluster)


def test_why_pod_says_where_a_pod_is_going_and_what_it_waits_for():
    waiting = pod("p", cpu="1")
    reserved = RESERVATION.patch(PodReservation.of("plan", [waiting], NOW, NOW + timedelta(minutes=5)))
    node, claim = machine("a", conditions=["Launched"], annotations=reserved)
    booting = why_pod(view([waiting], [(None, claim)]))
    assert (booting.state, booting.node) == ("reserved", "default-a")
    assert booting.waiting_for == ["instance i-a to boot and join (launched 60m ago)"]
    claim["spec"]["startupTaints"] = node["spec"]["taints"] = [{"key": "cni", "effect": "NoSchedule"}]
    assert why_pod(view([waiting], [(node, claim)])).waiting_for == ["the taint cni:NoSchedule to be removed"]


@pytest.mark.parametrize(
    ("the_pod", "state", "told"),
    [
        (pod("p", nodeName="a"), "bound", "It is on node a (m5.large on-demand, ap-northeast-2a, NodePool default)"),
        (pod("p", status={"phase": "Succeeded"}), "finished", "has ended"),
        (pod("p", schedulingGates=[{"name": "x"}]), "gated", "scheduling gates"),
        (pod("p", owner="DaemonSet/agent"), "daemon", "no node is launched"),
        (pod("p", status={"nominatedNodeName": "a"}), "preempting", "preempting pods on a"),
        (pod("p", cpu="1"), "fits-existing", "It fits on node a"),
        (pod("p", cpu="3"), "needs-node", "m5.xlarge on-demand"),
        (pod("p", cpu="3", status={}, schedulerName="lost"), "needs-node", "the scheduler lost to find it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_why_pod_has_an_answer_for_every_state(shown, the_pod, state, told):
    cluster = view([the_pod], [machine("a", "m5.large")])
    answer = why_pod(cluster)
    assert answer.state == state
    assert told in shown(show_pod, answer, cluster)


def test_a_name_that_is_nearly_right_gets_a_suggestion():
    cluster = view([pod("web-1", owner="web", namespace="shop")], [machine("ip-10-0-0-1.internal")])
    assert find_pod(cluster, "pod/web-1", "shop") is find_pod(cluster, "shop/web-1", "default")
    for name in ("ip-10-0-0-1", "default-ip-10-0-0-1.internal", "i-ip-10-0-0-1.internal"):
        assert find_node(cluster, name).name == "ip-10-0-0-1.internal"
    for name in ("web-1", "shop/web"):
        with pytest.raises(ReportError, match=r"; did you mean shop/web-1\?$"):
            find_pod(cluster, name, "default")


def test_why_node_lists_each_blocker_with_when_it_clears_and_the_saving(shown):
    window = {"nodes": "0", "schedule": "0 9 * * *", "duration": "8h"}
    cluster = view(
        [*replicas(1, "db", cpu="1", nodeName="a"), pod("job", annotations=PROTECTED, owner="Job/j", nodeName="a")],
        [machine("a"), machine("b")],
        [node_pool(disruption=CONSOLIDATING | {"budgets": [window]})],
        budgets=[decode_disruption_budget(msgspec.json.encode(pod_budget("db", maxUnavailable=0)))],
    )
    answer = why_node(cluster)
    clears = {each.code: each.clears_at for each in answer.blockers}
    assert clears == {"pdb": None, "pod-protected": None, "budget": NOW.replace(hour=17)}
    assert (answer.price_per_hour, answer.saving_per_hour, answer.cpu_requested) == (0.4, 0.402192, 0.125)
    assert answer.expires_at == NOW + timedelta(hours=719)
    text = shown(show_node, answer, cluster)
    assert "today 17:00 UTC (in 5h)" in text
    assert "never, until the budget is changed" in text
    assert "Its 2 pods would fit on existing nodes; removing it saves $9.65 a day." in text


def test_why_node_on_a_full_node_a_draining_node_and_a_stranger():
    draining = machine("b", conditions=["Launched", "Registered", "Initialized", "DisruptionReason"])
    pods = [pod(owner="web", cpu="7", nodeName="a"), pod("kept", annotations=PROTECTED, nodeName="b")]
    cluster = view(pods, [machine("a"), draining, (machine("c")[0], None)], [node_pool(disruption=CONSOLIDATING)])
    codes = {name: {each.code for each in why_node(cluster, name).blockers} - {"budget"} for name in "bc"}
    assert codes == {"b": {"pod-protected"}, "c": {"unmanaged"}}
    assert (why_node(cluster, "b").leaving, why_node(cluster, "c").price_per_hour) == (True, 0.4)
    alone = why_node(view(pods[:1], [machine("a")]))
    assert ([each.code for each in alone.blockers], alone.saving_per_hour) == (["no-saving"], None)


def test_status_adds_up_cost_waste_limits_and_the_saving_to_be_had(shown):
    pods = [pod(owner="web", cpu="1", nodeName="a"), pod(owner="job", cpu="500m", annotations=PROTECTED, nodeName="b")]
    pools = [node_pool(disruption=CONSOLIDATING, limits={"cpu": 48}), node_pool("broken", weight=-1)]
    cluster = view([*pods, pod("huge", cpu="99")], [machine("a"), machine("b", "m5.xlarge")], pools)
    status = make_status(cluster)
    broken, default = status.pools
    assert (default.nodes, default.cost_per_hour, default.cpu_requested, default.idle_per_hour) == (
        2,
        0.6,
        0.125,
        0.525,
    )
    assert (default.limits["cpu"].used, default.limits["cpu"].share) == ("12", 0.25)
    assert "spec.weight" in broken.problem
    # One m5.large holds both pods. While node b must stay, it takes the other pod, and only node a goes.
    assert (status.saving.per_hour, status.saving.nodes_after) == (0.5, 1)
    assert (status.saving.blocked_per_hour, status.saving.blocked_nodes) == (0.1, {"pod-protected": 1})
    assert [(each.workload, each.count) for each in status.pending.unschedulable] == [("default/huge", 1)]
    text = shown(show_status, status, cluster)
    assert "Possible saving: $366.60 a month (83%)" in text
    assert "Karpenter runs this cluster" in text


def test_a_node_whose_pod_could_go_nowhere_else_is_no_saving():
    tied = pod(owner="web", nodeName="a", nodeSelector={names.HOSTNAME: "a"})
    assert make_status(view([tied], [machine("a"), machine("b", "m5.large")])).saving.per_hour == 0.1


@pytest.fixture
def diff(tmp_path):
    def compare(cluster, *manifests, most=None):
        (tmp_path / "change.yaml").write_text(yaml.safe_dump_all(manifests))
        return make_diff(read_proposal(AwsCloud(), [str(tmp_path)]), cluster, most)

    return compare


def test_diff_counts_nodes_pods_cost_and_what_would_be_stranded(diff, shown):
    pods = [
        *replicas(2, "web", cpu="500m", nodeName="a"),
        pod(owner="old", nodeName="b", nodeSelector={names.ARCH: "amd64"}),
    ]
    cluster = view(pods, [machine("a"), machine("b", "m5.large")])
    answer = diff(cluster, node_pool(types=["m6g.large"], disruption=CONSOLIDATING), node_class(), most=1)
    assert [(each.action, each.fields) for each in answer.changes] == [
        ("update", [f"{names.INSTANCE_TYPE}: In [m5.2xlarge, m5.large, m5.xlarge] -> In [m6g.large]"]),
        ("none", []),
    ]
    assert ([each.node for each in answer.replaced], answer.at_once) == (["a", "b"], {"default": 1})
    assert (answer.restarted_pods, answer.single_replicas) == ({"default/old": 1, "default/web": 2}, ["default/old"])
    assert [(each.workload, each.count) for each in answer.unschedulable] == [("default/old", 1)]
    # Node b stays for the pod that has nowhere to go. Being drifted, it takes no others.
    assert (answer.cost_now_per_hour, answer.cost_before_per_hour, answer.cost_after_per_hour) == (0.5, 0.2, 0.18)
    assert answer.failures == ["1 pod would have nowhere to run", "2 nodes would be replaced; --max-replaced is 1"]
    assert "Replaces 2 of 2 nodes, and restarts 3 pods." in shown(show_diff, answer, cluster)


@pytest.mark.parametrize(
    ("change", "replaced"),
    [
        (node_pool(disruption=CONSOLIDATING), 0),
        (node_pool(weight=5, limits={"cpu": 100}), 0),
        (node_pool(types=["m5.large"]), 1),
        (node_pool(template={"taints": [{"key": "a", "effect": "PreferNoSchedule"}]}), 2),
        (node_pool("another"), 0),
        (node_class(userData="#!/bin/bash\necho ${UNSET_HERE}"), 2),
        (node_class(amiSelectorTerms=[{"alias": "bottlerocket@latest"}]), 2),
        (node_class(amiSelectorTerms=[{"alias": "al2023@v20250920"}]), 2),
        (node_class(subnetSelectorTerms=[*node_class()["spec"]["subnetSelectorTerms"], {"id": "subnet-0a"}]), 0),
        (node_class(securityGroupSelectorTerms=[{"id": "sg-0a"}]), 2),
    ],
)
def test_diff_replaces_only_the_nodes_that_a_change_makes_drift(diff, change, replaced):
    answer = diff(view([], [machine("a"), machine("b", "m5.large")]), change)
    assert (len(answer.replaced), answer.failures) == (replaced, [])


def test_diff_keeps_stored_defaults_and_does_not_count_a_node_that_has_drifted_already(diff):
    stored = node_class(metadataOptions={"httpPutResponseHopLimit": 2})
    drifted = machine("b", conditions=["Launched", "Registered", "Initialized", "Drifted"])
    cluster = view([], [machine("a"), drifted], classes=[stored])
    assert diff(cluster, node_class()).replaced == []
    assert [each.node for each in diff(cluster, node_class(tags={"a": "b"})).replaced] == ["a"]


def test_diff_does_not_count_nodes_that_the_new_selectors_still_cover(diff):
    stored = node_class() | {"status": {"securityGroups": [{"id": "sg-0a", "name": "nodes"}]}}
    cluster = view([], [machine("a")], classes=[stored])
    changes = [node_class(securityGroupSelectorTerms=[{"id": group}]) for group in ("sg-0a", "sg-0b")]
    assert [len(diff(cluster, change).replaced) for change in changes] == [0, 1]


def test_diff_counts_the_nodes_that_a_shorter_v1beta1_lifetime_ends_at_once(diff):
    def lasting(lifetime):
        return old_pool({"spec.disruption.expireAfter": lifetime})

    cluster = view([], [machine("a")], [lasting("720h")])
    assert diff(cluster, lasting("2h")).replaced == []
    assert [each.reason for each in diff(cluster, lasting("30m")).replaced] == ["the new expireAfter has passed"]
    assert diff(view([], [machine("a")], [lasting("40m")]), lasting("30m")).replaced == []


def test_diff_fails_on_user_data_that_the_webhook_would_refuse(diff):
    answer = diff(view([], [machine("a")]), node_class(userData="#" * 20_000))
    assert "EC2NodeClass default: spec.userData" in answer.failures[0]
    assert answer.replaced == []


def test_diff_does_not_credit_a_change_with_what_consolidation_would_save(diff, shown):
    cluster = view(replicas(2, cpu="500m", nodeName="a"), [machine("a")])
    answer = diff(cluster, node_class(tags={"team": "web"}))
    assert (answer.cost_now_per_hour, answer.cost_before_per_hour, answer.cost_after_per_hour) == (0.4, 0.1, 0.1)
    text = shown(show_diff, answer, cluster)
    assert "The change itself costs and saves nothing." in text
    assert "repacking the replaced nodes: $0.4000 -> $0.1000 an hour" in text


def test_diff_shows_that_a_change_costs_more_even_where_the_bill_would_fall(diff):
    cluster = view(replicas(2, cpu="500m", nodeName="a"), [machine("a")])
    answer = diff(cluster, node_pool(types=["m5.xlarge"], disruption=CONSOLIDATING))
    assert (answer.cost_now_per_hour, answer.cost_before_per_hour, answer.cost_after_per_hour) == (0.4, 0.1, 0.2)


def test_diff_shows_pending_pods_that_a_change_would_help(diff):
    answer = diff(view([pod("p", cpu="6")], pools=[node_pool(types=["m5.large"])]), node_pool())
    assert (answer.newly_schedulable, answer.cost_after_per_hour, answer.failures) == ({"default/p": 1}, 0.4, [])


def test_diff_fails_on_an_invalid_pool_a_missing_class_or_an_unset_variable(diff):
    cluster, orphan = view(), node_pool()
    orphan["spec"]["template"]["spec"]["nodeClassRef"]["name"] = "gone"
    assert "NodePool default: spec.weight" in diff(cluster, node_pool(weight=-1)).failures[0]
    assert diff(cluster, orphan).failures == [
        "NodePool default could not launch nodes: EC2NodeClass gone does not exist"
    ]
    with pytest.raises(InputError, match=r"spec\.role: \$\{UNSET_HERE\} has no value"):
        diff(cluster, node_class(role="${UNSET_HERE}"))


def test_diff_names_changed_fields_as_the_manifest_does_and_never_shows_user_data(diff):
    edited = node_class(userData="#!/bin/bash\necho secret", amiSelectorTerms=[{"alias": "al2023@v20250920"}])
    answer = diff(view(), node_pool(template={"expireAfter": "Never"}, disruption=CONSOLIDATING), edited)
    assert [each.fields for each in answer.changes] == [
        ["expireAfter: 720h -> Never"],
        ["AMI alias: al2023@latest -> al2023@v20250920", "userData changed"],
    ]


def test_the_webhook_and_diff_count_the_same_nodes(diff):
    drifted = machine("c", conditions=["Launched", "Registered", "Initialized", "Drifted"])
    cluster = view([], [machine("a"), machine("b"), drifted])
    edited = node_class(tags={"team": "web"})
    before, after = cluster.objects.classes[0].value, cluster.cloud.read_class(edited).value
    (warning,) = class_impact(cluster.cloud, before, after, {}, lambda: cluster.objects.claims)
    assert "will replace 2 of 3 nodes" in warning.message
    assert [each.node for each in diff(cluster, edited).replaced] == ["a", "b"]
