"""`rabbet status --watch`. It follows the cluster on watches, so leaving it open costs the API server little."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import typer
from msgspec.structs import replace

from rabbet.cli.commands.status import show_status
from rabbet.cli.display import Screen
from rabbet.cli.output import Format, note, print_notes, silence_logs
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.cloud.cloud import Cloud
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client
from rabbet.kube.informer import Informer
from rabbet.kube.standby import CONTROLLER
from rabbet.reports.cluster_view import ClusterView, read_cluster_view
from rabbet.reports.status import Saving, Status, make_status
from rabbet.state.disruption_inputs import DEPLOYMENT
from rabbet.state.informers import InformersWithNodePools

_SECONDS_BETWEEN = 2
_SECONDS_A_SAVING_LASTS = 30


def watch_status(cloud: Cloud, client: Client, namespace: str | None, prices: Path | None, output: Format) -> NoReturn:
    # List first, so that a missing permission gives an error and not a watch that never starts.
    view = read_cluster_view(cloud, client, namespace, prices)
    print_notes(view.notes)
    silence_logs()
    client.request("GET", kinds.VOLUME_ATTACHMENT.path(), query={"limit": 1})
    informers = InformersWithNodePools(client, EC2_NODE_CLASS).start()
    controllers, deployments = Informer(client, CONTROLLER).start(), Informer(client, DEPLOYMENT).start()

    def take() -> ClusterView:
        objects = replace(informers.objects(), deployments=deployments.by_key())
        return read_cluster_view(cloud, client, namespace, prices, objects, controllers.all())

    screen, shown = Screen(), None
    saving: Saving | None = None
    saving_key: object = None
    try:
        while True:
            key = (time.monotonic() // _SECONDS_A_SAVING_LASTS, len(view.objects.claims))
            status = make_status(view, saving if key == saving_key else None)
            saving, saving_key = status.saving, key
            shown = _show(status, view, shown, screen, output)
            view = _next_view(informers, take)
    except KeyboardInterrupt:
        raise typer.Exit from None
    finally:
        informers.stop()
        deployments.stop()


def _next_view(informers: InformersWithNodePools, take: Callable[[], ClusterView]) -> ClusterView:
    """The next view of the cluster. Waits out an outage, during which the last report stays on the screen."""
    has_said = False
    while True:
        time.sleep(_SECONDS_BETWEEN)
        with suppress(ApiError):
            if informers.is_fresh:
                return take()
        if not has_said and informers.wait_until_synced(0):
            note("The cluster is not answering; trying again.")
            has_said = True


def _show(status: Status, view: ClusterView, shown: bytes | None, screen: Screen, output: Format) -> bytes:
    """Redraws a terminal. Other output gets a new report only when more than the time has changed."""
    pending = replace(status.pending, oldest_seconds=0)
    leadership = status.data.autoscaler, status.data.standby
    timeless = msgspec.json.encode(
        [status.pools, status.commitments, status.saving, pending, leadership, status.observed]
    )
    if output is Format.JSON:
        if timeless != shown:
            print(msgspec.json.encode(status).decode())
    elif screen.console.is_terminal or timeless != shown:
        with screen.console:
            screen.console.clear()
            show_status(status, view, screen)
            screen.line()
    sys.stdout.flush()
    return timeless
