"""Every change to the cluster, in order, read straight from etcd.

The API server's own watches have gaps when it restarts, and no order between kinds. It must be started with
`--storage-media-type=application/json`.
"""

import base64
import http.client
import json
import socket
import threading
import time
from contextlib import suppress

KINDS = {
    "/registry/pods/": "Pod",
    "/registry/minions/": "Node",
    "/registry/poddisruptionbudgets/": "PodDisruptionBudget",
    "/registry/deployments/karpenter/": "Karpenter",
    "/registry/karpenter.sh/nodepools/": "NodePool",
    "/registry/karpenter.sh/nodeclaims/": "NodeClaim",
}
API_SERVER_FLAGS = {"kube-apiserver": ["--storage-media-type=application/json"]}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


class History:
    def __init__(self, etcd_port, on_change):
        """Calls `on_change(kind, name, object or None, seconds)` for what changes from now on."""
        self._port, self._on_change = etcd_port, on_change
        self.revision = self._current_revision()
        self.failure = None
        self._connection = http.client.HTTPConnection("127.0.0.1", etcd_port)
        request = {
            "key": _encoded("/registry/"),
            "range_end": _encoded("/registry0"),
            "start_revision": self.revision + 1,
        }
        self._connection.request("POST", "/v3/watch", json.dumps({"create_request": request}))
        self._socket = self._connection.sock
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    def catch_up(self):
        wanted, deadline = self._current_revision(), time.monotonic() + 120
        while self.revision < wanted and not self.failure:
            assert time.monotonic() < deadline, "the watcher fell behind etcd"
            time.sleep(0.05)
        if self.failure:
            raise self.failure

    def compact(self):
        """Makes etcd forget all that the watcher has seen, so that resuming from there is an error for others."""
        self._post("/v3/kv/compaction", {"revision": self.revision})

    def _current_revision(self):
        return int(self._post("/v3/kv/range", {"key": _encoded("none")})["header"]["revision"])

    def _post(self, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            connection.request("POST", path, json.dumps(body))
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def _follow(self):
        try:
            with suppress(OSError, http.client.HTTPException):
                for line in self._connection.getresponse():
                    for event in json.loads(line)["result"].get("events", ()):
                        self._apply(event)
        except Exception as error:  # noqa: BLE001 - raised again in the test's own thread
            self.failure = error

    def _apply(self, event):
        key = base64.b64decode(event["kv"]["key"]).decode()
        for prefix, kind in KINDS.items():
            if key.startswith(prefix):
                is_deleted = event.get("type") == "DELETE"
                stored = None if is_deleted else json.loads(base64.b64decode(event["kv"]["value"]))
                self._on_change(kind, key.removeprefix(prefix), stored, time.time())
        self.revision = int(event["kv"]["mod_revision"])
