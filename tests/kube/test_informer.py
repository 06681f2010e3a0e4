"""The ways a watch can go wrong, played by a scripted server on the loopback address."""

import dataclasses
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from rabbet.kube import informer
from rabbet.kube.client import Client
from rabbet.kube.credentials import Credentials
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import NODE
from testkit.driver import until


def item(name, version, uid="1", **rest):
    return {"metadata": {"name": name, "resourceVersion": str(version), "uid": uid}, **rest}


class Script(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.listing = (10, [item("a", 5)])
        self.lists = 0
        self.status = 200
        self.informers_from = []
        self.events = queue.Queue()

    def send(self, type, body):
        self.events.put({"type": type, "object": body})

    def hang_up(self):
        self.events.put(None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        script, query = self.server, parse_qs(urlparse(self.path).query)
        self.send_response(script.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if "watch" in query and script.status == 200:
            script.informers_from.append(int(query["resourceVersion"][0]))
            while event := script.events.get(timeout=60):
                line = json.dumps(event).encode() + b"\n"
                # A line need not arrive in one piece.
                self.chunk(line[:9])
                self.chunk(line[9:])
                if event["type"] == "ERROR":
                    return
        else:
            script.lists += 1
            version, items = script.listing
            self.chunk(json.dumps({"metadata": {"resourceVersion": str(version)}, "items": items}).encode())
        self.chunk(b"")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


@pytest.fixture
def script():
    server = Script()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.hang_up()
    server.shutdown()


@pytest.fixture
def cache(script):
    cache = Informer(Client(Credentials(f"http://127.0.0.1:{script.server_port}")), NODE).start()
    until(lambda: script.informers_from == [10])
    yield cache
    cache.stop()


def ours(name, version):
    return NODE.decode(json.dumps(item(name, version)).encode())


def settle(script, cache, version):
    script.send("ADDED", item(f"marker-{version}", version))
    until(lambda: cache.get(f"marker-{version}"))


def test_a_watch_that_ends_in_silence_resumes_where_it_was(script, cache):
    script.send("ADDED", item("b", 11))
    script.send("BOOKMARK", {"metadata": {"resourceVersion": "15"}})
    script.hang_up()

    until(lambda: script.informers_from == [10, 15])
    assert (sorted(cache.by_key()), script.lists) == (["a", "b"], 1)


def test_a_forgotten_version_leads_to_a_new_list_and_listeners_hear_the_difference(script, cache):
    heard = []
    cache.listen(lambda old, new: heard.append((old and old.meta.name, new and new.meta.name)))
    by_uid = cache.index(lambda node: node.meta.uid)
    script.listing = (50, [item("b", 40)])
    script.send("ERROR", {"kind": "Status", "code": 410, "reason": "Expired"})

    until(lambda: script.informers_from == [10, 50])
    assert set(heard) == {(None, "a"), ("a", None), (None, "b")}
    assert [node.meta.name for node in by_uid.get("1")] == ["b"]


def test_our_own_write_is_not_undone_by_an_older_event(script, cache):
    cache.record(ours("a", 30))
    script.send("MODIFIED", item("a", 20))
    settle(script, cache, 21)
    assert cache.get("a").meta.resource_version == "30"


def test_a_late_answer_does_not_bring_a_deleted_object_back(script, cache):
    script.send("DELETED", item("a", 21))
    settle(script, cache, 22)
    cache.record(ours("a", 20))
    assert cache.get("a") is None


def test_one_unreadable_object_does_not_stop_the_rest(script, cache):
    script.send("ADDED", item("odd", 11, status={"capacity": {"cpu": "many"}}))
    settle(script, cache, 12)
    assert (cache.get("odd"), script.informers_from) == (None, [10])


def test_an_object_that_the_kind_does_not_include_is_absent_even_if_it_was_there_before(script, cache):
    cache.kind = dataclasses.replace(NODE, includes=lambda raw: b"theirs" not in bytes(raw))
    script.send("ADDED", item("theirs", 11))
    script.send("MODIFIED", item("a", 12, spec={"providerID": "theirs"}))
    settle(script, cache, 13)
    assert list(cache.by_key()) == ["marker-13"]


def test_a_heartbeat_does_not_count_as_a_change(script, cache):
    def report(version, status, at):
        conditions = [{"type": "Ready", "status": status, "lastHeartbeatTime": at}]
        script.send("MODIFIED", item("a", version, status={"conditions": conditions}))
        until(lambda: cache.all()[0].meta.resource_version == str(version))
        return cache.changes

    first = report(11, "True", "2030-01-01T00:00:00Z")
    assert report(12, "True", "2030-01-01T00:05:00Z") == first
    assert report(13, "False", "2030-01-01T00:06:00Z") == first + 1


def test_an_optional_kind_holds_nothing_up_and_is_followed_while_it_is_served(script, monkeypatch):
    monkeypatch.setattr(informer, "_UNSERVED_SECONDS", 0.01)
    monkeypatch.setattr(informer, "_RECONNECT_GRACE_SECONDS", 0)
    client = Client(Credentials(f"http://127.0.0.1:{script.server_port}"))
    kind, script.status = dataclasses.replace(NODE, is_optional=True), 404
    assert client.list(kind) == []
    cache = Informer(client, kind).start()
    until(lambda: cache.is_fresh)
    assert len(cache) == 0

    script.status = 200
    until(lambda: script.informers_from)
    script.status, lists = 403, script.lists
    script.hang_up()
    until(lambda: script.lists > lists + 1)
    assert cache.is_fresh
    assert cache.get("a")

    script.status = 404
    until(lambda: len(cache) == 0)
    cache.stop()
