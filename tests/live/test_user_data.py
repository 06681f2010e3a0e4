"""What a class's user data does to real launches."""

import pytest

from testkit.driver import condition, deployment, until
from testkit.manifests import node_class, node_pool

pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"), boot_seconds=0, settings={"BATCH_IDLE_DURATION": "300ms"}
)
SETTINGS = """
[settings.kubernetes]
kube-api-qsp = 30
[settings.kubernetes.eviction-hard]
"memory.available" = "15%"
"""


def test_the_first_node_fits_the_pod_after_what_user_data_reserves_and_the_class_names_a_typo(cluster):
    cluster.apply(
        node_class(amiSelectorTerms=[{"alias": "bottlerocket@latest"}], userData=SETTINGS),
        node_pool(types=["m5.large", "m5.xlarge"]),
        deployment("web", 1, cpu="500m", memory="6700Mi"),
    )

    cluster.wait_running("web", 1)
    assert [each.instance_type for each in cluster.ec2.instances()] == ["m5.xlarge"]
    assert "kube-api-qsp" in until(lambda: cluster.events("UserDataWarning"), "a warning")[0]["message"]
    assert condition(cluster.get("EC2NodeClass", "default"), "Ready")["status"] == "True"
