import http.client
import json
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import urllib3

from certs.authority import issue_server, new_authority
from certs.tls import load_identity
from testkit.driver import until
from tests.certs.clients import issue_client

DAY = timedelta(days=1)
HOST = "127.0.0.1"
AUTHORITY = new_authority("test", datetime.now(UTC), 30 * DAY)
KUBECONFIG = {
    "current-context": "none",
    "contexts": [{"name": "none", "context": {"cluster": "none", "user": "none"}}],
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
    "users": [{"name": "none", "user": {}}],
}


class Echo:
    def __init__(self, folder):
        self.folder = folder
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(2)]
            self.port, self.probe_port = (each.getsockname()[1] for each in sockets)
        (folder / "kubeconfig").write_text(json.dumps(KUBECONFIG))
        (folder / "clients.crt").write_bytes(AUTHORITY.chain_pem())
        self.pool_state(10 * DAY)
        flags = {"bind-address": HOST, "https-port": self.port, "cert-dir": folder, "cert-lifetime": "5s"}
        flags |= {"metrics-port": self.probe_port, "health-probe-port": self.probe_port, "kubeconfig": "kubeconfig"}
        self.argv = [sys.executable, Path(__file__).with_name("echo.py"), *(f"--{k}={v}" for k, v in flags.items())]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(self.argv, cwd=folder, stdout=log, stderr=log)

    def pool_state(self, lifetime):
        leaf = issue_server(AUTHORITY, [HOST], datetime.now(UTC), lifetime)
        for name, pem in {
            "ca.crt": AUTHORITY.chain_pem(),
            "tls.crt": leaf.chain_pem(),
            "tls.key": leaf.key_pem(),
        }.items():
            (self.folder / name).write_bytes(pem)
        return leaf

    def connect(self, identity=None):
        context = ssl.create_default_context(cadata=AUTHORITY.chain_pem().decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        if identity:
            load_identity(context, identity)
        connection = http.client.HTTPSConnection(HOST, self.port, context=context, timeout=60)
        connection.connect()
        return connection

    def serial(self):
        return int(self.connect().sock.getpeercert()["serialNumber"], 16)

    def probe(self, path):
        try:
            response = urllib3.request("GET", f"http://{HOST}:{self.probe_port}{path}", retries=False, timeout=30)
        except urllib3.exceptions.HTTPError:
            return None
        return response.data.decode() if response.status == 200 else None

    def log(self):
        return (self.folder / "log").read_text()


def post(connection, body=b"1", content_type="application/json"):
    connection.request("POST", "/echo", body, {"Content-Type": content_type})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


@contextmanager
def running(folder):
    echo = Echo(folder)
    try:
        until(lambda: echo.probe("/readyz") or echo.process.poll() is not None, "the server to be ready")
        assert echo.process.poll() is None, echo.log()
        yield echo
    finally:
        echo.process.kill()
        echo.process.wait()


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    with running(tmp_path_factory.mktemp("echo")) as echo:
        yield echo


def test_a_new_certificate_is_served_without_dropping_a_connection(echo):
    connection = echo.connect()
    worker, kept_alive = post(connection)[1]["pid"], connection.sock
    leaf = echo.pool_state(20 * DAY)
    until(lambda: echo.serial() == leaf.certificate.serial_number, "the new certificate")
    assert post(connection)[1]["pid"] == worker
    assert connection.sock is kept_alive
    assert 'rabbet_certificate_expiry_days{certificate="serving"} 19.9' in echo.probe("/metrics")


def test_a_broken_key_leaves_the_last_certificate_in_use_and_stays_out_of_the_log(echo):
    leaf = echo.pool_state(10 * DAY)
    until(lambda: echo.serial() == leaf.certificate.serial_number, "the new certificate")
    (echo.folder / "tls.key").write_bytes(leaf.key_pem()[:-40])
    until(lambda: "expected a PEM private key" in echo.log(), "a warning")
    assert echo.serial() == leaf.certificate.serial_number
    assert leaf.key_pem().splitlines()[1].decode() not in echo.log()
    assert all("message" in json.loads(line) for line in echo.log().splitlines())


def test_only_a_trusted_certificate_names_the_caller(echo):
    now = datetime.now(UTC)
    assert post(echo.connect())[1]["caller"] is None
    assert post(echo.connect(issue_client(AUTHORITY, "scheduler", now, DAY)))[1]["caller"] == "scheduler"
    with pytest.raises((ssl.SSLError, ConnectionError)):
        post(echo.connect(issue_client(new_authority("other", now, DAY), "scheduler", now, DAY)))


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b"1" + b" " * 999, "application/json; charset=utf-8", 200),
        (b"1" + b" " * 1000, "application/json", 413),
        (b"1" + b" " * 5000, "application/json", 413),
        ([b"1", b" " * 5000], "application/json", 413),
        ([b"[1,", b"2]"], "application/json", 200),
        (b"{", "application/json", 400),
        (b'"\xff"', "application/json", 400),
        (b"1", "text/plain", 415),
    ],
    ids=["at-limit", "just-over", "over", "chunked-over", "chunked", "torn", "not-utf-8", "wrong-type"],
)
def test_a_body_is_read_or_cleanly_refused(echo, body, content_type, status):
    answered, answer = post(echo.connect(), body, content_type)
    assert answered == status
    assert ("error" in answer) == (status != 200)


def test_a_taken_port_is_one_line_and_status_2(echo):
    second = subprocess.run(echo.argv, cwd=echo.folder, capture_output=True, text=True, timeout=120)
    assert second.returncode == 2
    assert str(echo.port) in json.loads(second.stderr)["error"]


def test_a_caller_that_stalls_is_dropped_with_one_line_in_the_log(tmp_path, monkeypatch):
    monkeypatch.setenv("ECHO_STALL_SECONDS", "0.05")
    with running(tmp_path) as echo, socket.create_connection((HOST, echo.port), timeout=60) as caller:
        caller.sendall(b"\x16")  # The first byte of a handshake.
        assert caller.recv(1) == b""
    [line] = [each for each in map(json.loads, echo.log().splitlines()) if each["level"] != "info"]
    assert (line["level"], line["message"], "exception" in line) == ("warning", "lost a connection", False)


def test_a_failure_to_start_is_not_taken_for_a_lost_connection(tmp_path, monkeypatch):
    monkeypatch.setenv("ECHO_READS", "missing")
    echo = Echo(tmp_path)
    try:
        assert echo.process.wait(120) != 0
    finally:
        echo.process.kill()
    assert "lost a connection" not in echo.log()
    assert "FileNotFoundError" in echo.log()


def test_sigterm_stops_the_service(tmp_path):
    with running(tmp_path) as echo:
        echo.process.terminate()
        assert echo.process.wait(60) == 0
        assert (tmp_path / "stopped").exists()


def test_requests_are_served_by_the_programs_own_process(echo):
    assert post(echo.connect())[1]["pid"] == echo.process.pid
