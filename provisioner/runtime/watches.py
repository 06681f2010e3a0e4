"""Watches: how a change in an informer's cache becomes keys in a controller's work queue."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from rabbet.api.meta import Object
from rabbet.kube.informer import Informer
from rabbet.kube.workqueue import WorkQueue

T = TypeVar("T", bound=Object)

Watch = Callable[[WorkQueue], None]


def watch(informer: Informer[T], handler: Callable[[WorkQueue, T | None, T | None], None]) -> Watch:
    """Calls `handler(queue, old, new)` for what is cached and for each change, under the informer's lock."""
    return lambda queue: informer.listen(partial(handler, queue))


def enqueue_name(queue: WorkQueue, old: Object | None, new: Object | None) -> None:
    """The handler of a controller whose keys are the names of the watched objects."""
    if changed := new or old:
        queue.add(changed.meta.name)
