"""`rabbet status --watch`. It follows the cluster on watches, so leaving it open costs the API server little."""

import sys
import time
from pathlib import Path
from typing import NoReturn

import msgspec
import typer
from msgspec.structs import replace

from rabbet.cli.ask.status import Saving, Status, make_status, show_status
from rabbet.cli.ask.survey import Survey, take_survey
from rabbet.cli.display import Screen
from rabbet.cli.output import Format, note, silence_logs
from rabbet.cluster.watched import WatchedWithPools
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client

_SECONDS_BETWEEN = 2
_SECONDS_A_SAVING_LASTS = 30


def watch_status(client: Client, namespace: str | None, prices: Path | None, output: Format) -> NoReturn:
    # A plain listing first, so that a lack of permission is one line rather than a watch that never starts.
    survey = take_survey(client, namespace, prices)
    silence_logs()
    client.request("GET", kinds.VOLUME_ATTACHMENT.path(), query={"limit": 1})
    watched = WatchedWithPools(client).start()
    screen, shown = Screen(), None
    saving: Saving | None = None
    saving_key: object = None
    is_cut_off = False
    try:
        while True:
            key = (time.monotonic() // _SECONDS_A_SAVING_LASTS, len(survey.objects.claims), len(survey.objects.pods))
            status = make_status(survey, saving if key == saving_key else None)
            saving, saving_key = status.saving, key
            shown = _show(status, survey, shown, screen, output)
            time.sleep(_SECONDS_BETWEEN)
            try:
                if watched.is_fresh:
                    survey, is_cut_off = take_survey(client, namespace, prices, watched.objects()), False
                    continue
            except ApiError:
                pass
            if not is_cut_off and watched.wait_until_synced(0):
                note("The cluster is not answering; trying again.")
                is_cut_off = True
    except KeyboardInterrupt:
        raise typer.Exit from None
    finally:
        watched.stop()


def _show(status: Status, survey: Survey, shown: bytes | None, screen: Screen, output: Format) -> bytes:
    """A terminal is redrawn. Anything else is given a new report only when more than the time has changed."""
    timeless = msgspec.json.encode([status.pools, status.saving, replace(status.pending, oldest_seconds=0)])
    if output is Format.JSON:
        if timeless != shown:
            print(msgspec.json.encode(status).decode())
    elif screen.console.is_terminal or timeless != shown:
        with screen.console:
            screen.console.clear()
            show_status(status, survey, screen)
            screen.line()
    sys.stdout.flush()
    return timeless
