"""What the provider is told, given the settings."""

import base64
from datetime import timedelta
from unittest.mock import Mock

import pytest

from provisioner import cloud
from provisioner.settings import ProvisionerSettings
from rabbet.kube.credentials import Credentials


@pytest.fixture
def connect(monkeypatch, tmp_path):
    (ca_file := tmp_path / "ca.crt").write_text("our own CA")
    client = Mock(credentials=Credentials("https://127.0.0.1:1", ca_file=str(ca_file)))
    client.request.return_value = b'{"gitVersion": "v1.34.1"}'
    monkeypatch.setattr(cloud, "AwsProvider", lambda settings: settings)
    usual = {"cluster_name": "demo", "aws_region": "eu-west-1", "cluster_dns": "127.200.0.10"}
    return lambda **changes: cloud.connect_cloud(ProvisionerSettings(**usual, **changes), client)


def test_a_cluster_that_is_given_only_its_endpoint_uses_the_ca_of_its_own_connection(connect):
    endpoint = "https://127.0.0.9"
    assert base64.b64decode(connect(cluster_endpoint=endpoint).own_ca_bundle()) == b"our own CA"
    assert connect(cluster_endpoint=endpoint, cluster_ca_bundle="Q0E=").cluster_ca_bundle == "Q0E="
    assert connect().cluster_ca_bundle == connect().own_ca_bundle() == ""


def test_its_own_ca_follows_a_rotation_and_outlasts_a_missing_file(connect, tmp_path):
    read = connect(cluster_endpoint="https://127.0.0.9").own_ca_bundle
    before = read()
    (tmp_path / "ca.crt").write_text("the next CA")
    after = read()
    (tmp_path / "ca.crt").unlink()
    assert [base64.b64decode(each) for each in (before, after, read())] == [b"our own CA", *[b"the next CA"] * 2]


def test_open_reservations_are_used_only_with_the_gate_off(connect):
    gates = [(), ("ReservedCapacity=true",), ("ReservedCapacity=false",)]
    assert [connect(feature_gates=each).use_open_reservations for each in gates] == [False, False, True]


def test_the_subnet_interval_paces_nothing_else(connect):
    usual, slow = connect(), connect(subnet_refresh_interval=timedelta(minutes=30))
    assert slow.subnet_interval == timedelta(minutes=30)
    assert (slow.lookup_interval, slow.image_interval) == (usual.lookup_interval, usual.image_interval)
    assert connect(ami_refresh_interval=timedelta(minutes=2)).image_interval == timedelta(minutes=2)
