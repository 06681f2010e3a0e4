"""A real Prometheus on a loopback port, with the shipped alert rules loaded."""

import json
import subprocess
from contextlib import contextmanager

import urllib3
import yaml

from rabbet.sandbox import binaries
from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.layout import HOST, free_port_block
from testkit.driver import until

RULE_FILE = DEPLOY / "monitoring" / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(RULE_FILE.read_text())["groups"] for rule in group["rules"]]


@contextmanager
def prometheus(folder, targets, every="1s"):
    """Scrapes each `host:port`. Gives a function that calls its HTTP API and returns the samples."""
    address = f"{HOST}:{free_port_block()}"
    job = {"job_name": "any", "scrape_interval": every, "honor_labels": True, "static_configs": [{"targets": targets}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(RULE_FILE)]}))
    argv = [binaries.install(binaries.PROMETHEUS) / "prometheus", f"--web.listen-address={address}"]
    log = folder / "prometheus.log"

    def ask(query, route="query", **parameters):
        fields = {"query": query, **parameters}
        answer = urllib3.request("GET", f"http://{address}/api/v1/{route}", fields=fields, timeout=60).json()
        assert answer["status"] == "success", f"{query}: {answer}"
        return answer["data"]["result"]

    with log.open("w") as output, subprocess.Popen(argv, cwd=folder, stdout=output, stderr=output) as process:
        try:
            until(lambda: process.poll() is not None or "Server is ready" in log.read_text(), "Prometheus to start")
            assert process.poll() is None, log.read_text()
            yield ask
        finally:
            process.kill()
