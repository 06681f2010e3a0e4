"""Puts the product's controllers on virtual time, and gives them the race's instance types for a cloud.

Computing takes no time here, so a pass is never cut short. Where a controller backs off by the CPU time that it took,
it is told a fixed figure, which keeps runs repeatable.
"""

import itertools
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from provisioner.runtime.context import now
from rabbet.cloud.aws.api.traits import AWS_TRAITS

PASS_SECONDS = 0.05


def _nothing(*_):
    return None


@contextmanager
def on_virtual_time(cluster, pass_seconds):
    """Nothing else in the process should read a clock meanwhile."""
    clock = cluster.clock
    with (
        patch.dict(now.__globals__, datetime=SimpleNamespace(now=lambda _: clock.now())),
        patch.multiple(time, monotonic=lambda: clock.seconds, thread_time=itertools.count(0, pass_seconds).__next__),
        patch.object(uuid, "uuid4", lambda: uuid.UUID(int=cluster.random.getrandbits(128))),
    ):
        yield


def provider_of(catalog):
    return SimpleNamespace(
        instance_types=lambda *_: catalog.known,
        traits=AWS_TRAITS,
        price_source=lambda: "file",
        lists_every_type=lambda _: False,
        **dict.fromkeys(("cluster_ca_hash", "image_for"), lambda *_: ""),
        **dict.fromkeys(("drift", "dump_state", "restore", "observe"), _nothing),
    )


def resolve_classes(context):
    for stored in context.informers.classes.all():
        context.mark_resolved(stored.meta)
