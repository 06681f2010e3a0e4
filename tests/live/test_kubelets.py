"""The simulated kubelets and volume driver on a real control plane, with none of Rabbet's programs running."""

import base64

import pytest

from rabbet.sandbox.ec2.catalog.images import image_id
from testkit.driver import condition, deployment, holds, pod, until
from tests.sandbox.user_data_samples import user_data

pytestmark = pytest.mark.sandbox(programs=(), register_extender=False, boot_seconds=0)
DRIVER_TAINT = "ebs.csi.aws.com/agent-not-ready"


def launch(cluster, instance_type="m5.large", image="demo-al2023-x86_64-v2", count=1):
    ec2 = cluster.aws("ec2")
    text = user_data("al2023", cluster.layout.api_url, cluster.layout.ca_file.read_text(), taint=DRIVER_TAINT)
    data = {
        "ImageId": image_id(image),
        "InstanceType": instance_type,
        "IamInstanceProfile": {"Name": "demo-node"},
        "UserData": base64.b64encode(text.encode()).decode(),
    }
    ec2.create_launch_template(LaunchTemplateName=image, LaunchTemplateData=data)
    fleet = ec2.create_fleet(
        Type="instant",
        TargetCapacitySpecification={"TotalTargetCapacity": count, "DefaultTargetCapacityType": "on-demand"},
        LaunchTemplateConfigs=[{"LaunchTemplateSpecification": {"LaunchTemplateName": image, "Version": "1"}}],
    )
    return fleet["Instances"][0]["InstanceIds"]


def usable_nodes(cluster, count):
    def usable():
        nodes = [n for n in cluster.list("Node") if not n["spec"].get("taints")]
        return len(nodes) == count and nodes

    return until(usable, f"{count} nodes without taints")


def status(cluster, name):
    return cluster.get("Pod", name)["status"]


def test_node_is_made_from_user_data_and_goes_with_its_instance(cluster):
    cluster.fault("late-gpu")
    launch(cluster, image="demo-bottlerocket-x86_64-v2")
    (instance,) = launch(cluster, "g4dn.xlarge", "amazon-eks-node-al2023-x86_64-nvidia-1.34-v20251209")
    (node,) = usable_nodes(cluster, 1)
    name, labels = node["metadata"]["name"], node["metadata"]["labels"]
    assert node["spec"]["providerID"] == f"aws:///{labels['topology.kubernetes.io/zone']}/{instance}"
    assert (labels["team"], labels["node.kubernetes.io/instance-type"]) == ("a", "g4dn.xlarge")
    assert (node["status"]["allocatable"]["pods"], node["status"]["allocatable"].get("nvidia.com/gpu")) == ("12", None)
    assert cluster.get("CSINode", name)["spec"]["drivers"][0]["allocatable"]["count"] > 0
    until(lambda: cluster.get("Lease", name, "kube-node-lease"), "a Lease")
    until(lambda: "bottlerocket cannot read this user data" in cluster.log("kubelets"), "the other instance's reason")

    cluster.ec2.clear()
    until(lambda: cluster.get("Node", name)["status"]["allocatable"].get("nvidia.com/gpu") == "1", "the GPU")
    cluster.fault("not-ready", instance=name)
    until(lambda: condition(cluster.get("Node", name), "Ready")["status"] == "False", "NotReady")
    cluster.ec2.terminate(instance)
    until(lambda: not cluster.list("Node"), "the Node to go")


def test_pods_run_finish_and_keep_their_capacity_across_restarts(cluster):
    launch(cluster)
    name = usable_nodes(cluster, 1)[0]["metadata"]["name"]
    slow = {"sandbox.rabbet.sh/shutdown-seconds": "600"}
    cluster.apply(pod("first", cpu="1500m", nodeName=name, annotations=slow, terminationGracePeriodSeconds=600))
    cluster.apply(pod("brief", restartPolicy="Never", annotations={"sandbox.rabbet.sh/run-seconds": "0.5"}))
    until(lambda: status(cluster, "brief")["phase"] == "Succeeded", "the brief pod to finish")
    cluster.wait_running("first", 1)

    cluster.kill("kubelets")
    cluster.apply(pod("a-second", cpu="500m", nodeName=name))
    cluster.start("kubelets")
    until(lambda: status(cluster, "a-second").get("reason") == "OutOfcpu", "the overflowing pod to fail")

    cluster.delete("Pod", "first")
    holds(lambda: cluster.get("Pod", "first"), "the slow pod lingering", seconds=1)
    cluster.delete("Pod", "first", grace_seconds=1)
    until(lambda: not cluster.get("Pod", "first"), "the grace period to cut the shutdown short")
    cluster.restart("kube-apiserver")
    cluster.apply(pod("third", cpu="1500m", nodeName=name))
    cluster.wait_running("third", 1)


def test_volume_is_provisioned_in_the_nodes_zone_and_must_detach_before_it_moves(cluster):
    launch(cluster, count=2)
    usable_nodes(cluster, 2)
    cluster.apply(
        """
        {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com,
         volumeBindingMode: WaitForFirstConsumer}""",
        """
        {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default},
         spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}""",
        deployment("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    )
    (first,) = cluster.wait_running("db", 1)
    (volume,) = cluster.list("PersistentVolume")
    assert "ap-northeast-2a" in str(volume["spec"]["nodeAffinity"])

    cluster.fault("slow-detach")
    cluster.patch("Node", first["spec"]["nodeName"], {"spec": {"unschedulable": True}})
    cluster.delete("Pod", first["metadata"]["name"])
    until(lambda: any("deletionTimestamp" in a["metadata"] for a in cluster.list("VolumeAttachment")), "a detach")
    holds(lambda: all(p["status"]["phase"] == "Pending" for p in cluster.pods("db")), "the new pod waiting", seconds=1)
    cluster.ec2.clear()
    assert cluster.wait_running("db", 1)[0]["spec"]["nodeName"] != first["spec"]["nodeName"]
