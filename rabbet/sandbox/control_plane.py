"""Command lines of the real control plane, and of the simulated EC2 and kubelets."""

import base64
import json
import platform
import sys
from typing import Any

from rabbet.sandbox.binaries import KUBERNETES_VERSION
from rabbet.sandbox.bundled import DEPLOY, Manifest, parse_manifests
from rabbet.sandbox.ec2.account import SERVICE_CIDR
from rabbet.sandbox.layout import HOST, Layout
from rabbet.sandbox.options import Options
from rabbet.sandbox.processes import Command


def etcd(layout: Layout) -> Command:
    clients, peers = (f"http://{HOST}:{layout.port(name)}" for name in ("etcd", "etcd-peer"))
    argv = [
        str(layout.bin_dir / "etcd"),
        f"--data-dir={layout.root / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
    ]
    # etcd 3.4 runs on arm64, but only when told to.
    env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
    return Command(argv, env, ready_url=f"{clients}/health")


def api_server(layout: Layout) -> Command:
    signing_key = layout.pki / "service-accounts.key"
    argv = [
        str(layout.bin_dir / "kube-apiserver"),
        f"--etcd-servers=http://{HOST}:{layout.port('etcd')}",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={layout.port('kube-apiserver')}",
        "--endpoint-reconciler-type=none",
        f"--tls-cert-file={layout.pki / 'apiserver.crt'}",
        f"--tls-private-key-file={layout.pki / 'apiserver.key'}",
        f"--token-auth-file={layout.pki / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        # Some distributions enable it, and it asks more of the programs' roles.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--allow-privileged",
        f"--service-cluster-ip-range={SERVICE_CIDR}",
        f"--service-account-issuer={layout.api_url}",
        f"--service-account-key-file={signing_key}",
        f"--service-account-signing-key-file={signing_key}",
        # With etcd 3.4, a watch that names no resourceVersion would fail on a quiet resource.
        "--feature-gates=WatchList=false",
    ]
    # Trades memory for CPU, which all of a sandbox has to share.
    return Command(argv, {"GOGC": "200"}, ready_url=f"{layout.api_url}/readyz")


def controller_manager(layout: Layout, options: Options) -> Command:
    argv = [
        str(layout.bin_dir / "kube-controller-manager"),
        f"--kubeconfig={layout.kubeconfig_of('kube-controller-manager')}",
        "--secure-port=0",
        "--leader-elect=false",
        f"--service-account-private-key-file={layout.pki / 'service-accounts.key'}",
        f"--root-ca-file={layout.ca_file}",
        f"--flex-volume-plugin-dir={layout.root / 'run' / 'volume-plugins'}",
    ]
    if not options.real_time:
        argv += ["--kube-api-qps=1000", "--kube-api-burst=2000"]
    return Command(argv)


def scheduler(layout: Layout, options: Options, extender_ca: bytes | None) -> Command:
    """Runs deploy/scheduler-config.yaml at this sandbox's addresses; without a CA, the stock configuration."""
    (config,) = parse_manifests((DEPLOY / "scheduler-config.yaml").read_text())
    overrides = dict(options.scheduler_config)
    extender_overrides = overrides.pop("extender", {})
    (extender,) = config.pop("extenders")
    if extender_ca:
        extender["urlPrefix"] = f"https://{HOST}:{layout.port('extender')}"
        extender["tlsConfig"] = {"serverName": HOST, "caData": base64.b64encode(extender_ca).decode()}
        if options.extender_binds:
            extender["bindVerb"] = "bind"
            extender["tlsConfig"] |= {
                "certFile": str(layout.pki / "client.crt"),
                "keyFile": str(layout.pki / "client.key"),
            }
        config["extenders"] = [_merged(extender, extender_overrides)]
    else:
        del config["percentageOfNodesToScore"]
    config["clientConnection"] = {"kubeconfig": str(layout.kubeconfig_of("kube-scheduler"))}
    config["leaderElection"] = {"leaderElect": False}
    path = str(layout.root / "scheduler-config.json")
    port = layout.port("kube-scheduler")
    argv = [
        str(layout.bin_dir / "kube-scheduler"),
        f"--config={path}",
        f"--bind-address={HOST}",
        f"--secure-port={port}",
        f"--tls-cert-file={layout.pki / 'apiserver.crt'}",
        f"--tls-private-key-file={layout.pki / 'apiserver.key'}",
        "--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
    ]
    files = {path: json.dumps(_merged(config, overrides), indent=2)}
    return Command(argv, files=files, ready_url=f"https://{HOST}:{port}/readyz")


def ec2(layout: Layout, options: Options) -> Command:
    argv = [
        *(sys.executable, "-m", "rabbet.sandbox.ec2"),
        *("--dir", str(layout.root)),
        *("--port", str(layout.port("ec2"))),
        *("--cluster-endpoint", layout.api_url),
        *("--ca-file", str(layout.ca_file)),
        *("--kubernetes-version", KUBERNETES_VERSION),
        *(("--prices", options.prices) if options.prices else ()),
    ]
    return Command(argv, layout.aws_env(), ready_url=f"{layout.ec2_url}/_sandbox/healthz")


def kubelets(layout: Layout, options: Options) -> Command:
    argv = [
        *(sys.executable, "-m", "rabbet.sandbox.kubelet"),
        *("--dir", str(layout.root)),
        *("--kubeconfig", str(layout.kubeconfig)),
        *("--ec2", layout.ec2_url),
        *("--boot-seconds", f"{options.boot_seconds:g}"),
    ]
    return Command(argv, layout.aws_env(), ready_file=str(layout.root / "kubelet.ready"))


def _merged(base: Manifest, overrides: Manifest) -> Manifest:
    def merge(key: str, value: Any) -> Any:
        return _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value

    return base | {key: merge(key, value) for key, value in overrides.items()}
