"""`rabbet-webhook`: reviews every change to a NodePool or an EC2NodeClass, and keeps the audit log."""

import gc
import sys

from certs.server import Service, serve
from rabbet.kube.client import Client
from rabbet.program.settings import load_settings
from webhook.app import create_app
from webhook.audit_log import AuditLog, RotatingFile, Sink, Stream
from webhook.lookups import ClusterLookups
from webhook.settings import WebhookSettings

PROGRAM = "rabbet-webhook"


def main() -> None:
    settings = load_settings(WebhookSettings, PROGRAM)

    def start(client: Client) -> Service:
        sinks: dict[str, Sink] = {"stdout": Stream(sys.stdout.fileno())}
        if settings.audit_log_path:
            largest = settings.audit_log_max_megabytes * 10**6
            sinks["file"] = RotatingFile(settings.audit_log_path, largest, settings.audit_log_backups)
        app = create_app(AuditLog(sinks), lambda: ClusterLookups(client))
        # What is loaded by now stays for good, and a full collection over it would hold up every request.
        gc.freeze()
        return Service(app)

    serve(settings, PROGRAM, start, webhook_configuration=settings.webhook_configuration)
