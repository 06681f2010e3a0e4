import gzip
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from rabbet.admission.audit_format import AuditRecord, Change, Outcome
from rabbet.cli.main import app


def line(uid, hours_ago, user="ada", name="default", verdict=Outcome.ALLOWED, **more):
    time = datetime.now(UTC) - timedelta(hours=hours_ago)
    fields = {"operation": "UPDATE", "kind": "NodePool", "version": "v1", **more}
    return AuditRecord(v=1, time=time, uid=uid, user=user, name=name, verdict=verdict, **fields).to_line()


LOG = line("a", 100) + line("b", 30, user="bob") + line("c", 0, name="gpu", verdict=Outcome.DENIED)
MESSAGE = b'{"level":"info","time":"2026-01-01T00:00:00Z","message":"ready"}\n'


def audit(*arguments, stdin=None):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], stdin)


def uids(*arguments, stdin=None):
    return "".join(record["uid"] for record in json.loads(audit(*arguments, "-o", "json", stdin=stdin).stdout))


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ((), "abc"),
        (("--since", "1h30m"), "c"),
        (("--since", "2d"), "bc"),
        (("--since", "2001-01-31"), "abc"),
        (("--since", "2999-01-31T08:00:00+09:00"), ""),
        (("--user", "ada"), "ac"),
        (("--name", "default"), "ab"),
        (("--denied",), "c"),
        (("--user", "bob", "--denied"), ""),
    ],
)
def test_filters(filters, expected):
    assert uids("-f", "-", *filters, stdin=LOG) == expected


@pytest.mark.parametrize("since", ["", "5", "yesterday", "d", "9" * 30 + "d"])
def test_a_since_that_is_no_time_is_refused(since):
    result = audit("-f", "-", "--since", since, stdin=LOG)
    assert (result.exit_code, "is not a time" in result.stderr) == (2, True)


@pytest.mark.parametrize("length", [1, 4, 60])
def test_a_torn_last_line_is_skipped_with_a_note(length):
    result = audit("-f", "-", "-o", "json", stdin=LOG + line("d", 0)[:length])
    assert (result.exit_code, len(json.loads(result.stdout))) == (0, 3)
    assert "stdin:4" in result.stderr


@pytest.mark.parametrize(
    "saved",
    [
        LOG.replace(b"\n", b"\r\n"),
        LOG.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + LOG + b"\n\n",
        b"".join(b"[pod/a/webhook] 2026-01-01T00:00:00Z " + each for each in (MESSAGE + LOG).splitlines(True)),
        LOG + LOG,
    ],
    ids=["CRLF", "CR", "byte order mark", "kubectl logs", "repeated"],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "audit.jsonl").write_bytes(saved)
    assert uids("-f", tmp_path / "audit.jsonl") == "abc"


def test_a_folder_is_read_in_order_of_time(tmp_path):
    (tmp_path / "audit.jsonl").write_bytes(line("d", -1))
    (tmp_path / "audit.jsonl.1.gz").write_bytes(gzip.compress(LOG))
    (tmp_path / "env").write_text("export A=1")
    assert uids("-f", tmp_path) == "abcd"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"kind: NodePool\n", "not an audit log"),
        (b'{"v":2,"other":1}\n', "upgrade rabbet"),
        (LOG.decode().encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(LOG), "in .gz"),
    ],
    ids=["YAML", "a later version", "UTF-16", "gzip"],
)
def test_another_format_is_not_taken_for_an_empty_log(content, says):
    result = audit("-f", "-", stdin=content)
    assert (result.exit_code, says in result.stderr) == (2, True)


def test_text_shows_the_change_and_no_terminal_codes():
    changes = (Change("spec.weight", 1, 2), Change("spec.limits.cpu", new="8"))
    first, *rest = audit("-f", "-", stdin=line("a", 0, user="\x1b[2J", dry_run=True, diff=changes)).stdout.splitlines()
    assert first.endswith(r"  allowed  \x1b[2J  update NodePool default (dry run)  (unverified)")
    assert rest == ["    spec.weight: 1 -> 2", '    spec.limits.cpu: (none) -> "8"']


def test_a_record_that_came_from_the_api_server_has_no_mark():
    assert audit("-f", "-", stdin=line("a", 0, is_verified=True)).stdout.endswith("update NodePool default\n")


def test_a_stray_byte_costs_its_own_record_and_changes_no_name():
    result = audit("-f", "-", "-o", "json", stdin=LOG.replace(b"bob", b"b\xf6b"))
    assert [record["user"] for record in json.loads(result.stdout)] == ["ada", "ada"]
    assert "stdin:2: skipped a record" in result.stderr


def test_files_that_begin_after_since_say_where_they_begin():
    oldest = json.loads(LOG.splitlines()[0])["time"][:19]
    assert f"reach back only to {oldest}Z" in audit("-f", "-", "--since", "7d", "--user", "bob", stdin=LOG).stderr
    assert audit("-f", "-", "--since", "2d", stdin=LOG).stderr == ""


YOUNGEST_LOG = line("b", 2)


class PodLogs(BaseHTTPRequestHandler):
    """Stands in for the API server, because the sandbox's simulated kubelets serve no logs."""

    def do_GET(self):
        pods = {"metadata": {}, "items": [{"metadata": {"name": name, "namespace": "ops"}} for name in ("x", "y", "z")]}
        answers = {
            "/api/v1/namespaces/ops/pods/x/log?container=webhook": MESSAGE + line("c", 1),
            "/api/v1/namespaces/ops/pods/x/log?container=webhook&previous=true": line("a", 3),
            "/api/v1/namespaces/ops/pods/y/log?container=webhook": b"not JSON\n" + YOUNGEST_LOG,
        }
        is_listing = self.path.startswith("/api/v1/pods?") and "component%3Dwebhook" in self.path
        body = json.dumps(pods).encode() if is_listing else answers.get(self.path)
        self.send_response(200 if body else 400)
        self.end_headers()
        self.wfile.write(body or b'{"message":"is waiting to start"}')

    def log_message(self, *_):
        pass


@pytest.fixture
def kubeconfig(tmp_path):
    with HTTPServer(("127.0.0.1", 0), PodLogs) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "a", "user": {"token": "test"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        yield tmp_path / "config"
        server.shutdown()


def test_the_logs_of_all_replicas_and_their_earlier_runs_are_merged(kubeconfig):
    result = audit("--kubeconfig", kubeconfig, "-o", "json")
    assert [record["uid"] for record in json.loads(result.stdout)] == ["a", "b", "c"]
    assert "note: the log of pod ops/z is left out: is waiting to start\n" in result.stderr


@pytest.mark.parametrize(("since", "is_said"), [((), True), (("--since", "7d"), True), (("--since", "90m"), False)])
def test_it_says_how_far_back_the_logs_of_all_replicas_reach(kubeconfig, since, is_said):
    begins = json.loads(YOUNGEST_LOG)["time"][:19]
    result = audit("--kubeconfig", kubeconfig, *since)
    assert (result.exit_code, f"reach back only to {begins}Z" in result.stderr) == (0, is_said)
