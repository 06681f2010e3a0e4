from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.volumes import Storage, VolumeClaim
from rabbet.api.meta import Meta, Owner, timestamp
from rabbet.disruption.surge import (
    Deployment,
    Outcome,
    can_surge,
    decode_deployment,
    outcome,
    restore_patch,
    set_aside_patch,
    surging,
)
from tests.builders import NOW, pod, pool
from tests.disruption.builders import HOUR

WEB = Deployment(Meta("web", "default", "uid-web"), 1, "3")
SURGING_POOL = pool(meta=Meta("default", annotations={names.SURGE: "true"}))


def web_pod(owner="web-x", **fields):
    return pod(owner=owner, labels={"app": "web", names.POD_TEMPLATE_HASH: "x"}, nodeName="a", **fields)


def patched(subject, patch):
    changes, meta = msgspec.to_builtins(patch)["metadata"], subject.meta
    merged = {
        field: {key: value for key, value in {**getattr(meta, field), **changes[field]}.items() if value is not None}
        for field in ("labels", "annotations")
    }
    owners = msgspec.convert(changes["ownerReferences"], tuple[Owner, ...])
    return replace(subject, meta=replace(meta, owners=owners, **merged))


def test_surge_is_opt_in_and_the_pod_has_the_last_word():
    assert not can_surge(web_pod(), pool(), WEB, Storage())
    assert can_surge(web_pod(), SURGING_POOL, WEB, Storage())
    assert can_surge(web_pod(annotations={names.SURGE: "true"}), pool(), WEB, Storage())
    assert not can_surge(web_pod(annotations={names.SURGE: "false"}), SURGING_POOL, WEB, Storage())


def test_what_cannot_run_twice_is_not_surged():
    def with_volume(mode):
        storage = Storage({"default/data": VolumeClaim(Meta("data", "default"), access_modes=(mode,))})
        return can_surge(replace(web_pod(), volume_claims=("data",)), SURGING_POOL, WEB, storage)

    assert [with_volume(mode) for mode in ("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany")] == [0, 0, 1]
    assert not can_surge(web_pod("StatefulSet/web"), SURGING_POOL, WEB, Storage())
    assert not can_surge(web_pod(), SURGING_POOL, replace(WEB, recreates=True), Storage())


def test_a_pod_that_is_set_aside_can_be_put_back_from_its_own_note():
    before = web_pod()
    aside = patched(before, set_aside_patch(before, WEB, [before], NOW))
    assert (aside.meta.labels, aside.meta.controller) == ({"app": "web"}, None)
    assert [owner.uid for owner in aside.meta.owners] == ["uid-web"]
    assert patched(aside, restore_patch(aside, surging(aside))) == before


@pytest.mark.parametrize(
    ("deployment", "siblings", "now", "expected"),
    [
        (WEB, [], NOW, Outcome.WAIT),
        (WEB, [replace(web_pod(), is_ready=False)], NOW, Outcome.WAIT),
        (WEB, [web_pod()], NOW, Outcome.EVICT),
        (WEB, [], NOW + HOUR, Outcome.RESTORE),
        (replace(WEB, replicas=0), [], NOW, Outcome.RESTORE),
        (replace(WEB, revision="4"), [web_pod()], NOW, Outcome.RESTORE),
        (None, [], NOW, Outcome.RESTORE),
    ],
)
def test_the_old_pod_goes_only_once_a_new_one_is_ready(deployment, siblings, now, expected):
    before = web_pod()
    aside = patched(before, set_aside_patch(before, WEB, [before], NOW + HOUR))
    assert outcome(surging(aside), deployment, [aside, *siblings], now)[0] is expected


@pytest.mark.parametrize(("ready_for", "expected"), [(0, Outcome.WAIT), (59, Outcome.WAIT), (60, Outcome.EVICT)])
def test_the_new_pod_must_have_been_ready_for_min_ready_seconds(ready_for, expected):
    deployment = decode_deployment(b'{"metadata": {"name": "web"}, "spec": {"minReadySeconds": 60}}')
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(NOW - timedelta(seconds=ready_for))}
    old, new = web_pod(), web_pod(status={"phase": "Running", "conditions": [ready]})
    aside = patched(old, set_aside_patch(old, deployment, [old], NOW + HOUR))
    assert outcome(surging(aside), deployment, [aside, new], NOW)[0] is expected
