"""`rabbet-webhook`: reviews every change to a NodePool or an EC2NodeClass, keeps the audit log, and gates pods."""

import gc
import sys
import threading
import time

from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.kube.client import Client
from rabbet.kube.gates import GateSweeper
from rabbet.kube.standby import Standby
from rabbet.program.settings import load_settings
from rabbet.serving.https import Service, serve
from rabbet.serving.json_app import require_certificate
from webhook.app import add_pod_route, create_app, shortcut_pod_route
from webhook.audit_log import AuditLog, RotatingFile, Sink, Stream
from webhook.lookups import ClusterLookups
from webhook.pod_gate import PodGate
from webhook.settings import WebhookSettings

PROGRAM = "rabbet-webhook"


def main() -> None:
    settings = load_settings(WebhookSettings, PROGRAM)
    cloud = AwsCloud()

    def start(client: Client) -> Service:
        sinks: dict[str, Sink] = {"stdout": Stream(sys.stdout.fileno())}
        if settings.audit_log_path:
            largest = settings.audit_log_max_megabytes * 10**6
            sinks["file"] = RotatingFile(settings.audit_log_path, largest, settings.audit_log_backups)
        standby = Standby(client, settings.takeover_delay).start()
        has_synced = threading.Event()

        def is_ready() -> bool:
            if standby.is_fresh:
                has_synced.set()
            return has_synced.is_set()

        # A break in the watches changes nothing: what was last seen holds.
        app = create_app(
            cloud,
            AuditLog(sinks),
            lambda: ClusterLookups(cloud, client),
            lambda: not is_ready() or bool(standby.karpenter),
        )
        pod_gate = PodGate(client, cloud.class_kind, settings.system_namespace, standby).start()
        add_pod_route(app, pod_gate)
        sweeper = GateSweeper(client, lambda: bool(standby.karpenter)).start()

        def stop() -> None:
            pod_gate.stop()
            # A pod that was gated just now has yet to be stored.
            time.sleep(0.5)
            sweeper.lift_all()

        if settings.client_ca_file:
            require_certificate(app, settings.client_names)
        else:
            shortcut_pod_route(app, pod_gate)
        # What is loaded by now stays for good, and a full collection over it would hold up every request.
        gc.freeze()
        return Service(app, is_ready, stop)

    serve(
        settings,
        PROGRAM,
        start,
        webhook_configuration=settings.webhook_configuration,
        client_ca_file=settings.client_ca_file,
    )
