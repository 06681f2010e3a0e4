import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.sandbox.ec2.records import Cluster
from rabbet.sandbox.kubelet.configuration import CannotJoinError
from rabbet.sandbox.kubelet.objects import Taint
from rabbet.sandbox.kubelet.user_data import read_user_data
from tests.sandbox.user_data_samples import SAMPLES, TAINT, user_data

CLUSTER = Cluster()


def sample(family, **changes):
    return user_data(family, **{"endpoint": CLUSTER.endpoint, "ca_pem": CLUSTER.ca_pem, **changes})


@pytest.mark.parametrize("family", SAMPLES)
def test_every_family_gives_the_same_settings(family):
    found = read_user_data(sample(family), family, CLUSTER)
    assert found.labels == {"team": "a", "empty": ""}
    assert (found.taints, found.max_pods) == ([Taint(TAINT, "NoSchedule")], 12)


@pytest.mark.parametrize("family", ["al2", "al2023", "bottlerocket"])
def test_registered_image_takes_any_linux_format(family):
    assert read_user_data(sample(family), "any", CLUSTER).max_pods == 12


@pytest.mark.parametrize("family", SAMPLES)
@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"name": "other"}, "names the cluster 'other'"),
        ({"endpoint": "https://127.200.0.1"}, "has the endpoint"),
        ({"ca_pem": "other"}, "certificate authority"),
        ({"label": "node-role.kubernetes.io/worker"}, "refuses to start with the label"),
    ],
)
def test_mistake_keeps_the_instance_out(family, mistake, reason):
    with pytest.raises(CannotJoinError, match=reason):
        read_user_data(sample(family, **mistake), family, CLUSTER)


@pytest.mark.parametrize(("written", "image"), [(a, b) for a in SAMPLES for b in SAMPLES if SAMPLES[a] != SAMPLES[b]])
def test_image_does_not_understand_another_familys_format(written, image):
    with pytest.raises(CannotJoinError):
        read_user_data(sample(written), image, CLUSTER)


def test_bootstrap_script_asks_eks_for_what_it_is_not_told():
    assert read_user_data("#!/bin/bash\n/etc/eks/bootstrap.sh demo\n", "al2", CLUSTER).cluster_name == "demo"


def test_node_config_needs_the_service_range():
    with pytest.raises(CannotJoinError, match=r"spec\.cluster\.cidr"):
        read_user_data(sample("al2023").replace(", cidr: 127.200.0.0/24", ""), "al2023", CLUSTER)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(SAMPLES)), st.integers(0, 700), st.integers(0, 20), st.text("'\"\n =:,-{}[\\", max_size=3)
)
def test_damaged_user_data_is_read_or_refused_with_a_reason(family, start, length, patch):
    text = sample(family)
    try:
        outcome = read_user_data(text[:start] + patch + text[start + length :], family, CLUSTER).cluster_name
    except CannotJoinError as error:
        outcome = str(error)
    assert outcome
