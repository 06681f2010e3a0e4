"""The webhook's routes."""

import io
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from flask import Flask, Response
from prometheus_client import Counter, Histogram

from rabbet.admission.review import ClusterLookup
from rabbet.cloud.cloud import Cloud
from rabbet.schema.validate import read_pool
from rabbet.serving.json_app import caller_name, json_response, new_app, read_json
from webhook.admit import as_warnings, decide, is_ours, leave_alone
from webhook.audit_log import AuditLog
from webhook.audit_record import audit_annotations, record_of
from webhook.fair_queue import FairQueue
from webhook.pod_gate import PodGate, decode_pod_request
from webhook.protocol import answer, decode_request

# The API server takes objects of up to 3 MiB, and an update carries two.
LARGEST_BODY = 7 * 2**20

_DURATION = Histogram(
    "rabbet_webhook_admission_duration_seconds",
    "Time taken to review a change, the audit record included.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
)
_VERDICTS = Counter("rabbet_webhook_admissions_total", "Changes reviewed.", ["kind", "operation", "verdict"])


def create_app(
    cloud: Cloud, audit_log: AuditLog, new_lookup: Callable[[], ClusterLookup], is_standing_by: Callable[[], bool]
) -> Flask:
    app = new_app(__name__, largest_body=LARGEST_BODY)
    cloud.warm_up()
    # The models build their validators on first use.
    read_pool({"spec": {}})
    # Two, so that one computes while the other waits for the API server.
    fair_queue = FairQueue(at_once=2, patience_seconds=0.1)

    @app.post("/admit")
    def admit() -> Response:
        started = time.perf_counter()
        request = read_json(decode_request)
        if not is_ours(cloud, request):
            return json_response(answer(request, leave_alone(cloud, request), {}))
        with fair_queue.take():
            decision = decide(cloud, request, new_lookup())
            if is_standing_by():
                decision = as_warnings(decision)
            record = record_of(request, decision, datetime.now(UTC), is_verified=caller_name() is not None)
            audit_log.write(record)
        _VERDICTS.labels(record.kind, record.operation, record.verdict).inc()
        _DURATION.observe(time.perf_counter() - started)
        return json_response(answer(request, decision, audit_annotations(record)))

    return app


def add_pod_route(app: Flask, pod_gate: PodGate) -> None:
    @app.post("/gate")
    def gate() -> Response:
        return json_response(pod_gate.answer(read_json(decode_pod_request)))


def shortcut_pod_route(app: Flask, pod_gate: PodGate) -> None:
    """Answers well-formed pod reviews ahead of Flask, and so ahead of any check of the caller's certificate.

    Every new pod of the cluster comes here, and Flask's dispatch costs more than the review. It gets all else.
    """
    flask = app.wsgi_app

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        asked = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ.get("CONTENT_TYPE")
        length = environ.get("CONTENT_LENGTH", "")
        if asked != ("POST", "/gate", "application/json") or not length.isdecimal() or int(length) > LARGEST_BODY:
            return flask(environ, start_response)
        body = environ["wsgi.input"].read(int(length))
        try:
            request = decode_pod_request(body)
        except (ValueError, OverflowError, RecursionError):
            return flask({**environ, "wsgi.input": io.BytesIO(body)}, start_response)
        reply = msgspec.json.encode(pod_gate.answer(request))
        start_response("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(reply)))])
        return [reply]

    app.wsgi_app = dispatch  # type: ignore[method-assign]
