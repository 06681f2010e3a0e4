"""Reads the Events that the programs have recorded."""

from datetime import datetime

from msgspec import Struct, field

from rabbet.api.meta import Meta
from rabbet.kube import kinds
from rabbet.kube.client import Client


class Event(Struct, frozen=True, rename="camel"):
    meta: Meta = field(name="metadata")
    message: str = ""
    reporting_component: str = ""
    at: datetime | None = field(default=None, name="lastTimestamp")


def latest_event(client: Client, about: Meta, reason: str) -> Event | None:
    """The newest Event from Rabbet or Karpenter. The scheduler uses some of the same reasons."""
    selector = f"involvedObject.name={about.name},reason={reason}"
    events = client.list(kinds.EVENT.read_as(Event), about.namespace, fields=selector)
    # A StatefulSet's pod has the name of those before it.
    since = about.created_at.timestamp() if about.created_at else 0
    ours = {
        each.at.timestamp(): each
        for each in events
        if each.at and each.at.timestamp() >= since and each.reporting_component.startswith(("rabbet", "karpenter"))
    }
    return ours[max(ours)] if ours else None
