"""The HTTP routes of the filter, prioritize, preempt and bind verbs."""

from collections.abc import Callable, Collection

from flask import Flask, Response
from werkzeug.exceptions import Forbidden

from extender import metrics
from extender.binding import BindResult, bind
from extender.verbs.filter import FilterVerb
from extender.verbs.prioritize import PrioritizeVerb
from extender.verbs.protocol import decode_bind_request, decode_extender_args, decode_preemption
from rabbet.kube.client import Client
from rabbet.serving.json_app import caller_name, json_response, new_app, read_json

# Without `nodeCacheCapable` the scheduler sends every Node whole, at 10 KB or more each.
LARGEST_BODY = 64 * 2**20


def create_app(
    filter_verb: FilterVerb,
    scores: PrioritizeVerb,
    client: Client,
    client_names: Collection[str],
    on_call: Callable[[], None] = lambda: None,
) -> Flask:
    app = new_app("extender", largest_body=LARGEST_BODY)

    @app.post("/filter")
    @metrics.VERB_SECONDS.labels("filter").time()
    def filter_nodes() -> Response:
        args = read_json(decode_extender_args)
        on_call()
        verdict = filter_verb.filter(args.pod, args.names)
        reason = "capacity is reserved for other pods" if verdict.reserved else "the pod is planned for another node"
        return json_response(args.answer(verdict.allowed(args.names), reason))

    @app.post("/prioritize")
    @metrics.VERB_SECONDS.labels("prioritize").time()
    def prioritize() -> Response:
        args = read_json(decode_extender_args)
        return json_response(scores.of(args.pod, args.names))

    @app.post("/preempt")
    @metrics.VERB_SECONDS.labels("preempt").time()
    def preempt() -> Response:
        preemption = read_json(decode_preemption)
        return json_response(preemption.answer(is_allowed=not filter_verb.forbids_preemption(preemption.pod)))

    @app.post("/bind")
    @metrics.VERB_SECONDS.labels("bind").time()
    def bind_pod() -> Response:
        if caller_name() not in client_names:
            raise Forbidden("bind needs a client certificate signed by CLIENT_CA_FILE and named in CLIENT_NAMES")
        asked = read_json(decode_bind_request)
        outcome = bind(client, asked.pod, asked.node, "scheduler")
        return json_response({"Error": "" if outcome.result is BindResult.BOUND else outcome.message or outcome.result})

    return app
