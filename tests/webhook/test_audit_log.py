import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

from prometheus_client import REGISTRY

from rabbet.admission.audit_format import AuditRecord, Outcome
from webhook.audit_log import AuditLog, RotatingFile, Stream


def record(uid, size=0):
    return AuditRecord(
        v=1,
        time=datetime.now(UTC),
        uid=str(uid),
        user="a\nb" + "c" * size,
        operation="CREATE",
        kind="NodePool",
        version="v1",
        name="default",
        verdict=Outcome.ALLOWED,
    )


def uids(*paths):
    return [json.loads(line)["uid"] for path in paths for line in path.read_bytes().splitlines()]


def failures(sink):
    return REGISTRY.get_sample_value("rabbet_webhook_audit_write_failures_total", {"sink": sink})


def test_replicas_share_a_rotating_file_without_losing_or_mixing_lines(tmp_path):
    replicas = [RotatingFile(tmp_path / "new/audit.jsonl", 100_000, 100) for _ in range(2)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda uid: replicas[uid % 2].write(record(uid, 9000).to_line()), range(200)))
    paths = list((tmp_path / "new").iterdir())
    assert sorted(map(int, uids(*paths))) == list(range(200))
    assert max(path.stat().st_size for path in paths) <= 100_000


def test_only_the_newest_backups_are_kept(tmp_path):
    file = RotatingFile(tmp_path / "audit", 1, 2)
    for uid in range(5):
        file.write(record(uid).to_line())
    assert {path.name: uids(path) for path in tmp_path.iterdir()} == {
        "audit": ["4"],
        "audit.1": ["3"],
        "audit.2": ["2"],
    }


def test_a_torn_line_does_not_swallow_the_next(tmp_path):
    path = tmp_path / "audit"
    path.write_bytes(b'{"v":1,"ti')
    RotatingFile(path, 10**6, 1).write(record(1).to_line())
    assert json.loads(path.read_bytes().splitlines()[1])["uid"] == "1"


def run_writer(path, body, **options):
    script = f"""
import os, resource, sys, threading
from pathlib import Path
from rabbet.admission.audit_format import AuditRecord
from webhook.audit_log import AuditLog, RotatingFile
import msgspec, prometheus_client
record = msgspec.json.decode({record("", 3000).to_line()!r}, type=AuditRecord)
log = AuditLog({{"file": RotatingFile(Path({str(path)!r}), 10**9, 1)}})
def write(uid):
    log.write(msgspec.structs.replace(record, uid=str(uid)))
{body}
"""
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, **options)


def test_every_answered_request_is_on_record_after_sigkill(tmp_path):
    body = """
import webhook.audit_log
webhook.audit_log.PATIENCE_SECONDS = 60
def serve(first):
    for uid in range(first, 20_000, 4):
        write(uid)
        os.write(1, b"%d\\n" % uid)
for first in range(4):
    threading.Thread(target=serve, args=(first,)).start()
"""
    with run_writer(tmp_path / "audit", body) as process:
        answered = [process.stdout.readline() for _ in range(200)]
        process.kill()
        answered += process.stdout.readlines()
    # The kernel may stop a write between two pages. Only a request that was never answered can lose by it.
    *whole, _ = (tmp_path / "audit").read_bytes().split(b"\n")
    assert {line.strip() for line in answered} <= {json.loads(line)["uid"] for line in whole}


def test_a_disk_that_fills_up_mid_line_leaves_whole_lines_and_a_count(tmp_path):
    body = """
import webhook.audit_log
webhook.audit_log.PATIENCE_SECONDS = 60
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
for uid in range(5):
    write(uid)
print(prometheus_client.REGISTRY.get_sample_value("rabbet_webhook_audit_write_failures_total", {"sink": "file"}))
"""
    with run_writer(tmp_path / "audit", body) as process:
        assert process.stdout.readlines()[-1] == "3.0\n"
    assert uids(tmp_path / "audit") == ["0", "1"]


def test_a_reader_that_stops_reading_holds_up_neither_requests_nor_the_other_sink():
    reading, writing = os.pipe()
    arrived = threading.Semaphore(0)
    log = AuditLog({"stuck": Stream(writing), "sound": SimpleNamespace(write=lambda _: arrived.release())})
    for uid in range(1200):
        log.write(record(uid, 2000))
    assert all(arrived.acquire(timeout=60) for _ in range(1200))
    assert failures("stuck") > 0
    os.close(reading)
