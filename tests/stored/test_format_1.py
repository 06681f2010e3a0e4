"""Everything that users have stored must open whole in every later release."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from certs.rotation import Bundle, is_supplied
from provisioner.runtime.launch_backoff import LaunchBackoff
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import Planned, decode_claim
from rabbet.cli.commands.audit_sources import from_path
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.api.validate import decode_class
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state
from rabbet.disruption import history
from rabbet.disruption.blockers import recorded_blockers
from rabbet.disruption.command import command_of
from rabbet.disruption.methods.drift import DriftCheck
from rabbet.disruption.surge import surging
from rabbet.schema.validate import decode_pool
from rabbet.state.config_map import CLOUD, STATE_MAP
from testkit.stored_samples import FORMAT_1, raw, sample


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_pools_and_classes_are_valid_reviewed_and_keep_their_meaning(version):
    pool, node_class = decode_pool(raw(f"nodepool-{version}")), decode_class(raw(f"ec2nodeclass-{version}"))
    assert (pool.problems, node_class.problems, pool.is_reviewed, node_class.is_reviewed) == ((), (), True, True)
    meaning = (
        pool.value.is_v1beta1,
        pool.value.expire_after,
        node_class.value.spec.metadata_options.http_put_response_hop_limit,
    )
    assert meaning == {"v1": (False, timedelta(hours=720), 1), "v1beta1": (True, timedelta(hours=168), 2)}[version]


def test_a_claim_keeps_its_annotations_and_has_not_drifted():
    claim = decode_claim(raw("nodeclaim"))
    assert claim.attempt.token == sample("instance-tags")[tags.TOKEN]
    assert claim.planned == Planned("m5.large", "ap-northeast-2a", "on-demand", 0.096)
    assert [(entry.count, entry.requests["cpu"]) for entry in claim.reservation.entries] == [(1, 1000)]
    assert [blocker.code for blocker in recorded_blockers(claim).blockers] == ["no-saving"]
    drift_check = DriftCheck(decode_pool(raw("nodepool-v1")).value, decode_class(raw("ec2nodeclass-v1")).value)
    assert drift_check.drift(claim) is None


def test_work_that_was_under_way_can_be_carried_on():
    assert command_of(decode_claim(raw("nodeclaim-moving"))).replacements == ("default-v2fmx",)
    assert decode_node(raw("node")).hold.until == datetime(2026, 12, 25, 6, 13, 39, tzinfo=UTC)
    assert surging(decode_pod(raw("pod-surging"))).template_hash == "5cf47b895f"


def test_an_instance_is_still_ours():
    assert tags.is_owned("demo", sample("instance-tags"))


def test_the_provisioners_saved_state_is_still_read():
    saved_state = STATE_MAP.decode(raw("rabbet-state")).saved_state()
    saved = read_cloud_state(saved_state.section(CLOUD))
    assert (saved.region_data.prices.on_demand["m5.large"], len(saved.sizes)) == (0.096, 1)
    assert list(history.decode_history(saved_state.section(history.SECTION)).moved) == ["default/web"]
    assert saved_state.published_settings.is_steering
    launch_backoff = LaunchBackoff(timedelta())
    launch_backoff.restore(saved_state.section("brakes"))
    assert launch_backoff.health("default").is_true


def test_the_audit_log_reads():
    (record,) = from_path(str(FORMAT_1 / "audit.jsonl"))
    assert (record.user, record.diff[0].path, record.diff[0].new) == ("admin", "spec.tags.team", "store")


def test_a_certificate_secret_keeps_its_authority():
    """Built here, because no private key is committed: PEM certificates and PKCS #8 keys under these four names."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "tls")}
    subjects = {"ca": x509.Name.from_rfc4514_string("CN=ca"), "tls": x509.Name.from_rfc4514_string("CN=rabbet")}
    now, pem, files = datetime.now(UTC), serialization.Encoding.PEM, {}
    for name, key in keys.items():
        builder = x509.CertificateBuilder(subjects["ca"], subjects[name], key.public_key(), 1, now, now + timedelta(90))
        files[f"{name}.crt"] = builder.sign(keys["ca"], hashes.SHA256()).public_bytes(pem)
        files[f"{name}.key"] = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    assert not is_supplied(files)
    assert Bundle.salvaged(files).files() == files
