"""Runs the three programs from the image of `make dist`, on the sandbox: `python -m tests.image IMAGE.tar`.

It needs root, umoci and runc, so `make test` leaves it out. Each container is confined as the chart's pod is, and signs
in with a mounted service account. They share this machine's network, and listen on loopback.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import urllib3
import yaml

from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.layout import PROGRAMS
from rabbet.sandbox.options import Options
from rabbet.sandbox.processes import Command
from testkit.driver import Cluster, deployment, until
from testkit.manifests import node_class, node_pool

VALUES = yaml.safe_load((DEPLOY / "chart/values.yaml").read_text())
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
PROBE = """
import os, ssl
assert (os.getuid(), os.getgid()) == ({runAsUser}, {runAsGroup})
status = dict(line.split(":", 1) for line in open("/proc/1/status"))
assert int(status["CapEff"], 16) == 0 and int(status["NoNewPrivs"]) == 1 and str(os.getuid()) in status["Uid"]
assert os.statvfs("/").f_flag & os.ST_RDONLY
assert ssl.create_default_context().cert_store_stats()["x509_ca"] > 100
import rabbet.planner.plan as module
assert os.path.exists(module.__cached__)
""".format(**VALUES["podSecurityContext"])


def unpack(image, folder):
    """umoci checks every digest, and turns the image's configuration into runc's."""
    layout = folder / "layout"
    layout.mkdir()
    subprocess.run(["tar", "-xf", image, "-C", layout], check=True)
    (manifest,) = json.loads((layout / "index.json").read_text())["manifests"]
    tag = manifest["annotations"]["org.opencontainers.image.ref.name"]
    subprocess.run(["umoci", "unpack", "--image", f"{layout}:{tag}", folder / "image"], check=True)


def write_bundle(cluster, program, folder):
    bundle, api = folder / program, urlsplit(cluster.layout.api_url)
    (account := bundle / "account").mkdir(parents=True)
    env = dict(cluster.sandbox.processes.command(program).env)
    (user,) = yaml.safe_load(Path(env.pop("KUBECONFIG")).read_text())["users"]
    (account / "token").write_text(user["user"]["token"])
    (account / "ca.crt").write_bytes(cluster.layout.ca_file.read_bytes())
    env.pop("AUDIT_LOG_PATH", None)
    env |= {"KUBERNETES_SERVICE_HOST": api.hostname, "KUBERNETES_SERVICE_PORT": api.port}
    spec = json.loads((folder / "image/config.json").read_text())
    spec["root"] = {"path": str(folder / "image/rootfs"), "readonly": True}
    spec["process"] |= {"args": [f"rabbet-{program}"], "terminal": False, "capabilities": {}, "noNewPrivileges": True}
    spec["process"]["env"] += [f"{name}={value}" for name, value in env.items()]
    spec["linux"]["namespaces"] = [each for each in spec["linux"]["namespaces"] if each["type"] != "network"]
    spec["mounts"] += [
        {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["size=64m", "mode=1777"]},
        {"destination": ACCOUNT, "type": "bind", "source": str(account), "options": ["bind", "ro"]},
    ]
    (bundle / "config.json").write_text(json.dumps(spec))
    return bundle


def is_ready(cluster, program):
    cluster.sandbox.check_running(program)
    try:
        return (
            urllib3.request("GET", f"{cluster.url(program, 'health')}/readyz", retries=False, timeout=5).status == 200
        )
    except urllib3.exceptions.HTTPError:
        return False


def check(cluster, folder, stack):
    runc, processes = ["runc", "--root", str(folder / "runc")], cluster.sandbox.processes
    containers = {program: f"{folder.name}-{program}" for program in PROGRAMS}
    for program, container in containers.items():
        bundle, env = write_bundle(cluster, program, folder), processes.command(program).env
        processes.stop([program], grace_seconds=20)
        stack.callback(subprocess.run, [*runc, "delete", "--force", container], check=False)
        processes.start(program, Command([*runc, "run", "--bundle", str(bundle), container], env))
    for program, container in containers.items():
        until(lambda program=program: is_ready(cluster, program), f"{program} to be ready")
        for argv in (["python3", "-c", PROBE], ["sleep", "0"], ["rabbet", "--version"]):
            subprocess.run([*runc, "exec", container, *argv], check=True, stdout=subprocess.DEVNULL)
        print(f"{program} is ready, as a non-root user with no capabilities on a read-only root", flush=True)

    stored = cluster.apply(node_class(), node_pool())
    assert "rabbet.sh/reviewed-spec" in stored["metadata"]["annotations"]
    cluster.apply(deployment("web", 6, cpu="1"))
    cluster.wait_running("web", 6)
    assert any("rabbet" in json.dumps(each) for each in cluster.events("Scheduled")), "the binder bound no pod"
    print(f"The webhook reviewed a NodePool, and the binder filled {len(cluster.wait_matched())} launched node(s)")

    for program in PROGRAMS:
        cluster.terminate(program)
        assert "Traceback" not in cluster.log(program), cluster.log(program)
    print("Each stopped on SIGTERM")


def main():
    if len(sys.argv) != 2 or os.getuid() or not all(map(shutil.which, ("umoci", "runc"))):
        sys.exit(__doc__)
    os.umask(0o022)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rabbet-image-")))
        unpack(sys.argv[1], folder)
        cluster = stack.enter_context(Cluster.start_temporary(Options(boot_seconds=1, register_extender=False)))
        check(cluster, folder, stack)


if __name__ == "__main__":
    main()
