"""CPU time of whole `rabbet plan` runs, from start-up to the answer, beside PyYAML reading the same dump."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.workloads import workload
from rabbet.sandbox.bundled import EXAMPLES

RABBET = [sys.executable, "-c", "from rabbet.cli.main import main; main()"]
_PYYAML = [sys.executable, "-c", "import sys, yaml; yaml.load(open(sys.argv[1]), yaml.CSafeLoader)"]


def _spec(cpu_millis: int, memory_mib: int) -> dict[str, object]:
    requests = {"cpu": f"{cpu_millis}m", "memory": f"{memory_mib}Mi"}
    environment = [{"name": f"SETTING_{index}", "value": "x" * 20} for index in range(10)]
    return {"containers": [{"name": "app", "image": "app:1", "env": environment, "resources": {"requests": requests}}]}


def _deployments(name: str) -> list[dict[str, object]]:
    return [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": each.name},
            "spec": {"replicas": each.replicas, "template": {"spec": _spec(each.cpu_millis, each.memory_mib)}},
        }
        for each in workload(name)
    ]


def _pods(name: str) -> list[dict[str, object]]:
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{each.name}-{index}", "labels": {"app": each.name}},
            "spec": _spec(each.cpu_millis, each.memory_mib),
        }
        for each in workload(name)
        for index in range(each.replicas)
    ]


def _measure(title: str, *command: str | Path) -> None:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    failed = f"  FAILED ({os.waitstatus_to_exitcode(status)})" if status else ""
    print(f"{title:<52}{usage.ru_utime + usage.ru_stime:7.2f}{failed}", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'':<52}{'CPU s':>7}")
    _measure("rabbet --help", *RABBET, "--help")
    _measure("plan: examples/general-purpose.yaml", *RABBET, "plan", "-f", EXAMPLES / "general-purpose.yaml")
    pool = list(yaml.safe_load_all((EXAMPLES / "general-purpose.yaml").read_text()))[:2]
    del pool[1]["spec"]["limits"]
    inputs = {
        "10,000 pods as Deployments.yaml": lambda: _deployments("services300"),
        "100,000 pods as Deployments.yaml": lambda: _deployments("services100k"),
        "a dump of 10,000 Pods.json": lambda: _pods("services300"),
        "a dump of 10,000 Pods.yaml": lambda: _pods("services300"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, make in inputs.items():
            path, listing = Path(folder, name), {"apiVersion": "v1", "kind": "List", "items": pool + make()}
            is_json = path.suffix == ".json"
            path.write_text(json.dumps(listing) if is_json else yaml.dump(listing, Dumper=yaml.CSafeDumper))
            title = f"plan: {path.stem} ({path.stat().st_size / 2**20:.1f} MiB {path.suffix[1:]})"
            _measure(title, *RABBET, "plan", "-f", path, "-o", "json")
        _measure("PyYAML's C loader on that dump, and nothing else", *_PYYAML, path)


if __name__ == "__main__":
    main()
