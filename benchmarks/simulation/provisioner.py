"""Runs the product's own scale-up and disruption controllers in one thread, on virtual time.

Computing takes no time here, so a pass is never cut short. Where a controller backs off by the CPU time that it took,
it is told a fixed figure, which keeps runs repeatable.
"""

import itertools
import time
import uuid
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from provisioner.disruption.controller import DisruptionController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import Context, now
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.kube.workqueue import WorkQueue

CONTROLLERS = (ProvisioningController, DisruptionController)
PASS_SECONDS = 0.05
_QUEUE_SECONDS = 0.01


class _SerialContext(Context):
    def each(self, act, items):
        return [act(item) for item in items]


def _nothing(*_):
    return None


@contextmanager
def running(cluster, api, settings, on_event, pass_seconds):
    """Yields the controllers' context. Nothing else in the process should read a clock meanwhile."""
    clock, reconcilers = cluster.clock, {}

    def add(queue, key, after=0):
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        clock.once(max(seconds, _QUEUE_SECONDS), reconcile, queue, key)

    def reconcile(queue, key):
        if (again := reconcilers[queue](key)) is not None:
            add(queue, key, again)

    patches = (
        patch.dict(now.__globals__, datetime=SimpleNamespace(now=lambda _: clock.now())),
        patch.multiple(time, monotonic=lambda: clock.seconds, thread_time=itertools.count(0, pass_seconds).__next__),
        patch.object(uuid, "uuid4", lambda: uuid.UUID(int=cluster.random.getrandbits(128))),
        patch.multiple(WorkQueue, add=add, run=lambda queue, reconciler, *_: reconcilers.update({queue: reconciler})),
    )
    provider = SimpleNamespace(
        instance_types=lambda *_: cluster.catalog.known,
        traits=AWS_TRAITS,
        price_source=lambda: "file",
        lists_every_type=lambda _: False,
        cluster_ca_hash=lambda _: "",
        **dict.fromkeys(("drift", "dump_state", "restore"), _nothing),
    )
    leadership = SimpleNamespace(client=api, state_store=SimpleNamespace(keep=_nothing), wait=_nothing)
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        context = _SerialContext(
            settings, leadership, api.informers, provider, SimpleNamespace(normal=on_event, warning=on_event)
        )
        for stored in api.informers.classes.all():
            context.mark_resolved(stored.meta)
        for controller in CONTROLLERS:
            controller(context)
        context.start()
        yield context
