"""The client, caches, Leases and Events against a real API server."""

from datetime import timedelta

import pytest

from rabbet.kube import client as client_module
from rabbet.kube.client import Client, ConflictError, FencedError, with_resource_version
from rabbet.kube.events import EventRecorder
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import CONFIG_MAP
from rabbet.kube.leader_election import LEASE, LeaderElection
from testkit.driver import holds, until

pytestmark = pytest.mark.sandbox(programs=(), ec2=False, kubelets=False, register_extender=False)


@pytest.fixture
def client(cluster):
    return Client.connect(cluster.kubeconfig)


def make(client, name, test):
    return client.create(CONFIG_MAP, {"metadata": {"name": name, "labels": {"test": test}}}, "default")


def test_a_cache_pages_follows_and_survives_an_api_server_restart(cluster, client, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    made = [make(client, f"paged-{n}", "paged") for n in range(5)]
    cache = Informer(client, CONFIG_MAP, query={"labelSelector": "test=paged"}).start()
    assert cache.wait_until_synced(60)
    assert len(cache) == 5

    cluster.kill("kube-apiserver")
    until(lambda: not cache.is_fresh, "the cache to know that it is blind")
    cluster.start("kube-apiserver")
    client.delete(CONFIG_MAP, made[0].meta)
    make(client, "paged-5", "paged")

    until(lambda: cache.is_fresh and set(cache.by_key()) == {f"default/paged-{n}" for n in range(1, 6)}, "the changes")
    cache.stop()


def test_writes_are_guarded_fenced_and_never_hit_a_namesake(client):
    first = make(client, "guarded", "guarded")
    client.patch(CONFIG_MAP, first.meta.key, {"data": {"a": "b"}})
    with pytest.raises(ConflictError):
        client.patch(CONFIG_MAP, first.meta.key, {"metadata": with_resource_version(first.meta), "data": {"a": "c"}})
    with pytest.raises(FencedError):
        client.fenced(lambda: False).delete(CONFIG_MAP, first.meta)

    assert client.delete(CONFIG_MAP, first.meta)
    second = make(client, "guarded", "guarded")
    assert not client.delete(CONFIG_MAP, first.meta)
    assert client.get(CONFIG_MAP, first.meta.key) == second


def test_one_replica_leads_and_hands_over_when_it_stops(client):
    first = LeaderElection(client, "default", "handover", timedelta(seconds=15)).start()
    assert first.wait_until_leading(60)
    second = LeaderElection(client, "default", "handover", timedelta(seconds=15)).start()
    holds(lambda: not second.is_leading, "the second to wait", seconds=1.5)

    first.release()

    assert not first.is_leading
    assert second.wait_until_leading(60)
    assert client.get(LEASE, "default/handover").spec.lease_transitions == 1
    second.release()


def test_a_lease_of_another_program_is_taken_only_after_its_own_duration(client):
    spec = {"holderIdentity": "karpenter", "leaseDurationSeconds": 3, "renewTime": "2001-01-01T00:00:00.000000Z"}
    client.create(LEASE, {"metadata": {"name": "foreign"}, "spec": spec}, "default")
    election = LeaderElection(client, "default", "foreign", timedelta(seconds=3)).start()

    # Its renew time is long past, but that is by a clock which is not ours.
    assert not election.wait_until_leading(1)
    assert election.wait_until_leading(60)
    election.release()


def test_the_leader_renews_a_lease_that_was_edited_or_deleted_and_yields_one_that_was_taken(client):
    election = LeaderElection(client, "default", "edited", timedelta(seconds=3)).start()
    assert election.wait_until_leading(60)

    edited = client.patch(LEASE, "default/edited", {"metadata": {"labels": {"a": "b"}}})
    until(lambda: client.get(LEASE, "default/edited").spec.renew_time > edited.spec.renew_time, "a renewal")
    assert client.get(LEASE, "default/edited").meta.labels == {"a": "b"}
    client.delete(LEASE, edited.meta)
    assert until(lambda: client.get(LEASE, "default/edited"), "a new Lease").spec.holder_identity == election.identity

    client.patch(LEASE, "default/edited", {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
    until(lambda: not election.is_leading, "the leader to yield")
    assert client.get(LEASE, "default/edited").spec.holder_identity == "other"
    election.release()


def test_a_fenced_recorder_drops_its_events(cluster, client):
    subject, may_write = make(client, "fenced", "fenced"), iter([False, True])
    events = EventRecorder(client.fenced(lambda: next(may_write)), "test")
    for message in ("dropped", "sent"):
        events.normal(CONFIG_MAP, subject.meta, "Fenced", message)

    assert [each["message"] for each in until(lambda: cluster.events("Fenced"), "an event")] == ["sent"]


def test_an_event_is_not_repeated(cluster, client):
    subject, events = make(client, "told", "told"), EventRecorder(client, "test")
    for message in ("same", "same", "x" * 5000, "last"):
        events.normal(CONFIG_MAP, subject.meta, "Told", message)

    until(lambda: "last" in [event["message"] for event in cluster.events("Told")], "the last event")

    assert sorted(len(event["message"]) for event in cluster.events("Told")) == [4, 4, 1024]
