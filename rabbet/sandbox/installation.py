"""Rabbet as deploy/rabbet.yaml installs it, with each pod run as a local process.

Roles, arguments and environment come from that file, so the sandbox fails when it and the code disagree. Only
places (addresses, ports, certificate hosts, paths) and the pace of disruption are overridden.
"""

import base64
import copy
import difflib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache

from rabbet.sandbox.bundled import DEPLOY, Manifest, parse_manifests
from rabbet.sandbox.credentials import LIFETIME, write_kubeconfig
from rabbet.sandbox.ec2.account import CLUSTER_NAME, CONTROLLER_KEY_ID, QUEUE_NAME
from rabbet.sandbox.errors import SandboxError
from rabbet.sandbox.layout import HOST, Layout, replica_name
from rabbet.sandbox.objects import Objects
from rabbet.sandbox.options import Options
from rabbet.sandbox.processes import Command

_ACCESS_KINDS = ("Secret", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
_PLACES = (
    *("KUBECONFIG", "SYSTEM_NAMESPACE", "BIND_ADDRESS", "METRICS_PORT", "HEALTH_PROBE_PORT", "HTTPS_PORT"),
    *("CERT_HOSTS", "CERT_SECRET", "CERT_DIR", "WEBHOOK_CONFIGURATION"),
)
# Nodes boot in seconds here, and someone is watching.
_PACE = {
    "DISRUPTION_INTERVAL": "2s",
    "DISRUPTION_SETTLE_TIME": "2s",
}
_WEBHOOK_KIND = "MutatingWebhookConfiguration"
_POLICY_KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


def crds() -> list[Manifest]:
    return [crd for path in sorted((DEPLOY / "crds").glob("*.yaml")) for crd in parse_manifests(path.read_text())]


def grant_access(objects: Objects, layout: Layout, program: str) -> None:
    """Creates the program's service account, roles and empty Secret, and a kubeconfig that acts as it."""
    if layout.kubeconfig_of(program).exists():
        return
    for manifest in _manifests():
        if manifest["kind"] in _ACCESS_KINDS and _component(manifest) == program:
            objects.apply(manifest)
    deployment = _find("Deployment", program)
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    path = objects.path("ServiceAccount", f"{account}/token", deployment["metadata"]["namespace"])
    granted = objects.request("POST", path, {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}})
    write_kubeconfig(layout.kubeconfig_of(program), layout, granted["status"]["token"])


def _is_extender_registered(options: Options) -> bool:
    return options.register_extender and "extender" in options.programs


def register_webhook(objects: Objects, layout: Layout, options: Options) -> None:
    configuration = copy.deepcopy(_find(_WEBHOOK_KIND, "webhook"))
    if _is_extender_registered(options) or options.settings_of("provisioner").get("STEERING_GATES") == "false":
        # As the chart does.
        configuration["webhooks"] = [each for each in configuration["webhooks"] if each["name"] != "gate.rabbet.sh"]
    for webhook in configuration["webhooks"]:
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {"url": f"https://{HOST}:{layout.port('webhook')}{path}"}
    objects.apply(configuration)
    for kind in _POLICY_KINDS:
        objects.apply(_find(kind, "webhook"))


def unregister_webhook(objects: Objects) -> None:
    for kind in (_WEBHOOK_KIND, *_POLICY_KINDS):
        objects.delete(kind, _find(kind, "webhook")["metadata"]["name"])


def is_webhook_trusted(objects: Objects) -> bool:
    stored = objects.get(_WEBHOOK_KIND, _find(_WEBHOOK_KIND, "webhook")["metadata"]["name"])
    return stored is not None and all(webhook["clientConfig"].get("caBundle") for webhook in stored["webhooks"])


def extender_ca(objects: Objects) -> bytes | None:
    """None until the extender has issued its certificate."""
    deployment = _find("Deployment", "extender")
    name = _environment(deployment, "extender")["CERT_SECRET"]
    secret = objects.get("Secret", name, deployment["metadata"]["namespace"]) or {}
    return base64.b64decode(secret.get("data", {}).get("ca.crt", "")) or None


def commands(layout: Layout, options: Options, program: str) -> dict[str, Command]:
    """The program's replicas by name and, where several serve HTTPS, what stands for their Service."""
    replicas = range(1, options.replicas + 1)
    named = {replica_name(program, replica): _replica(layout, options, program, replica) for replica in replicas}
    if program != "provisioner" and options.replicas > 1:
        ports = [layout.port(program), *(layout.replica_port(program, replica, "https") for replica in replicas)]
        argv = [sys.executable, "-m", "rabbet.sandbox.service", *map(str, ports)]
        named[f"{program}-service"] = Command(argv, ready_url=f"tcp://{HOST}:{ports[0]}")
    return named


def check_settings(options: Options) -> None:
    """A program would silently ignore a misspelt variable, so ask each which ones it has."""
    for setting in options.settings:
        program, _, name = setting.rpartition(".")
        programs = [program] if program else options.programs
        if name in _PLACES:
            raise SandboxError(f"--set {setting}: the sandbox chooses this itself")
        if not any(name in _known_settings(each) for each in programs):
            close = difflib.get_close_matches(name, [other for each in programs for other in _known_settings(each)], 1)
            hint = f"did you mean {close[0]}?" if close else "rabbet-provisioner --help lists the provisioner's"
            raise SandboxError(f"--set {setting}: there is no such setting; {hint}")


def _executable(program: str) -> str:
    name: str = _container(_find("Deployment", program))["command"][0]
    beside_us = (sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    path = shutil.which(name, path=os.pathsep.join([*beside_us, *os.get_exec_path()]))
    if path is None:
        raise SandboxError(f'{name} is not installed; in a checkout, run: pipx install --force ".[sandbox]"')
    return path


def _replica(layout: Layout, options: Options, program: str, replica: int) -> Command:
    deployment = _find("Deployment", program)
    container = _container(deployment)
    health_port = layout.replica_port(program, replica, "health")
    env = _environment(deployment, replica_name(program, replica)) | {
        "KUBECONFIG": str(layout.kubeconfig_of(program)),
        "BIND_ADDRESS": HOST,
        "METRICS_PORT": str(layout.replica_port(program, replica, "metrics")),
        "HEALTH_PROBE_PORT": str(health_port),
    }
    if program == "provisioner":
        env |= layout.aws_env(CONTROLLER_KEY_ID) | ({} if options.real_time else _PACE)
        env |= {
            "CLUSTER_NAME": CLUSTER_NAME,
            "INTERRUPTION_QUEUE": QUEUE_NAME,
            "STEERING": str(_is_extender_registered(options)).lower(),
        }
        if options.prices:
            env["PRICES_FILE"] = options.prices
    else:
        port = layout.port(program) if options.replicas == 1 else layout.replica_port(program, replica, "https")
        env |= {"HTTPS_PORT": str(port), "CERT_HOSTS": HOST}
    if program == "webhook":
        env["AUDIT_LOG_PATH"] = str(layout.audit_log)
    if program == "extender" and options.extender_binds:
        env["CLIENT_CA_FILE"] = str(layout.ca_file)
    return Command(
        [_executable(program), *container["command"][1:], *container.get("args", [])],
        env | _settings_of(options, program),
        ready_url=f"http://{HOST}:{health_port}{container['readinessProbe']['httpGet']['path']}",
    )


def _settings_of(options: Options, program: str) -> dict[str, str]:
    """The servers get only the settings that they have, so that changing another does not restart them."""
    return {
        name: value
        for name, value in options.settings_of(program).items()
        if program == "provisioner" or name not in options.settings or name in _known_settings(program)
    }


@cache
def _known_settings(program: str) -> frozenset[str]:
    usage = subprocess.run([_executable(program), "--help"], capture_output=True, text=True, check=False)
    if usage.returncode != 0:
        raise SandboxError(f"rabbet-{program} does not start:\n{usage.stderr.strip()}")
    # Help is wrapped at any place, inside a long name too.
    return frozenset(re.findall(r"\[\$(\w+);", "".join(usage.stdout.split())))


def _environment(deployment: Manifest, pod_name: str) -> dict[str, str]:
    fields = {"metadata.name": pod_name, "metadata.namespace": deployment["metadata"]["namespace"]}
    return {
        entry["name"]: entry["value"] if "value" in entry else fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        for entry in _container(deployment)["env"]
    }


@cache
def _manifests() -> list[Manifest]:
    return parse_manifests((DEPLOY / "rabbet.yaml").read_text())


def _find(kind: str, program: str) -> Manifest:
    return next(manifest for manifest in _manifests() if manifest["kind"] == kind and _component(manifest) == program)


def _component(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("labels", {}).get("app.kubernetes.io/component"))


def _container(deployment: Manifest) -> Manifest:
    container: Manifest = deployment["spec"]["template"]["spec"]["containers"][0]
    return container
