"""Each trouble is two hours of samples, one a minute, that a real Prometheus scrapes as history."""

import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rabbet.api.durations import parse_duration
from testkit.driver import until
from tests.deploy.prometheus import RULES, prometheus

MINUTES = 120


def steady(value):
    return [value] * MINUTES


def rising(step):
    return [minute * step for minute in range(MINUTES)]


def stepping(before, after, minutes_ago):
    """None stands for no sample."""
    return [before] * (MINUTES - minutes_ago) + [after] * minutes_ago


FILTER_BUCKET = 'rabbet_extender_request_duration_seconds_bucket{{verb="filter", le="{}"}}'.format
USAGE = 'karpenter_nodepools_usage{nodepool="a", resource_type="cpu"}'

HEALTHY = {
    'rabbet_provisioner_leader{instance="a"}': steady(1),
    'rabbet_provisioner_leader{instance="b"}': steady(0),
    "karpenter_cluster_state_synced": steady(1),
    "rabbet_extender_refusals_total": steady(0),
    "rabbet_webhook_admission_duration_seconds_count": steady(0),
    'karpenter_scheduler_unschedulable_pods_count{instance="a"}': steady(0),
    'karpenter_scheduler_unschedulable_pods_count{instance="b"}': steady(5),
    USAGE: steady(50),
    'karpenter_nodepools_limit{nodepool="a", resource_type="cpu"}': steady(100),
    'karpenter_nodeclaims_disrupted_total{reason="empty"}': rising(1),
    'karpenter_nodeclaims_disrupted_total{reason="launch_timeout"}': steady(1),
    "karpenter_cloudprovider_errors_total": stepping(0, 1, 20),
    "rabbet_certificate_expiry_days": steady(60),
    FILTER_BUCKET("0.025"): rising(60),
    FILTER_BUCKET("1.0"): rising(60),
    FILTER_BUCKET("+Inf"): rising(60),
    "rabbet_webhook_audit_write_failures_total": steady(0),
}
TROUBLES = [
    (None, {}),
    ("RabbetHasNoLeader", {'rabbet_provisioner_leader{instance="a"}': stepping(1, None, 20)}),
    (None, {'rabbet_provisioner_leader{instance="a"}': steady(0), "rabbet_standing_by": steady(1)}),
    ("RabbetCachesAreStale", {"karpenter_cluster_state_synced": steady(0)}),
    ("RabbetExtenderIsDown", {"rabbet_extender_refusals_total": stepping(0, None, 60)}),
    ("RabbetWebhookIsDown", {"rabbet_webhook_admission_duration_seconds_count": stepping(0, None, 60)}),
    ("RabbetPodsHaveNoRoom", {'karpenter_scheduler_unschedulable_pods_count{instance="a"}': steady(2)}),
    ("RabbetPoolIsNearItsLimit", {USAGE: steady(96)}),
    ("RabbetNodesFailToStart", {'karpenter_nodeclaims_disrupted_total{reason="launch_timeout"}': stepping(1, 2, 10)}),
    (
        "RabbetNodesFailToStart",
        {'karpenter_nodeclaims_disrupted_total{reason="registration_timeout"}': stepping(None, 1, 5)},
    ),
    ("RabbetAwsCallsKeepFailing", {"karpenter_cloudprovider_errors_total": rising(1)}),
    ("RabbetCertificateExpiresSoon", {"rabbet_certificate_expiry_days": steady(3)}),
    ("RabbetExtenderIsSlow", {FILTER_BUCKET("0.025"): steady(0)}),
    ("RabbetAuditRecordsAreLost", {"rabbet_webhook_audit_write_failures_total": stepping(0, 1, 5)}),
]


@pytest.fixture(scope="module")
def firing(tmp_path_factory):
    """Gives the alerts that fire at the end of the nth trouble."""
    first = int(time.time()) - len(TROUBLES) * MINUTES * 60
    lines = [
        f"{series} {values[minute]} {(first + (index * MINUTES + minute) * 60) * 1000}\n"
        for index, (_, trouble) in enumerate(TROUBLES)
        for minute in range(MINUTES)
        for series, values in (HEALTHY | trouble).items()
        if values[minute] is not None
    ]

    class History(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(lines).encode())

        def log_message(self, *arguments):
            pass

    def at_end_of(index):
        end = first + ((index + 1) * MINUTES - 1) * 60
        for rule in RULES:
            minutes = parse_duration(rule.get("for", "0s")) // timedelta(minutes=1)
            found = ask(rule["expr"], "query_range", start=end - minutes * 60, end=end, step=60)
            if any(len(series["values"]) > minutes for series in found):
                yield rule["alert"]

    with HTTPServer(("127.0.0.1", 0), History) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # The interval is also the time-out. A first scrape that failed would make the whole history too old to accept.
        with prometheus(tmp_path_factory.mktemp("alerts"), [f"127.0.0.1:{server.server_port}"], "10s") as ask:
            until(lambda: ask("karpenter_cluster_state_synced", time=first), "the history to be scraped")
            yield at_end_of
        server.shutdown()


def test_every_alert_has_a_trouble_here():
    assert {rule["alert"] for rule in RULES} == {alert for alert, _ in TROUBLES if alert}


@pytest.mark.parametrize(("index", "alert"), [(index, alert) for index, (alert, _) in enumerate(TROUBLES)])
def test_a_trouble_fires_its_own_alert_and_no_other(firing, index, alert):
    assert list(firing(index)) == ([alert] if alert else [])
