"""Finds the API server and how to sign in to it, as kubectl and in-cluster clients do."""

import os
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3

_NEVER_PROXIED = "localhost,127.0.0.0/8,::1"


class CredentialsError(Exception):
    """The kubeconfig or service account is unusable."""


@dataclass(frozen=True)
class Credentials:
    """The API server's address, and how to authenticate to it."""

    server: str
    authorization: Callable[[], str | None] = lambda: None
    """Called for each request, since service account and exec plugin tokens expire."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verifies: bool = True
    server_name: str | None = None
    proxy: str | None = None
    namespace: str = ""
    """The namespace of the kubeconfig's context."""

    def pools(self, **options: Any) -> urllib3.PoolManager:
        """Connections to the server, through the proxy if there is one."""
        if not self.proxy:
            return urllib3.PoolManager(**options)
        try:
            url = urllib3.util.parse_url(self.proxy if "://" in self.proxy else f"http://{self.proxy}")
            user, _, password = unquote(url.auth or "", "latin-1").partition(":")
            headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if url.auth else None)
            return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=headers, **options)
        except ValueError:
            # urllib3's message would quote the password.
            fix = "write HTTPS_PROXY, or the kubeconfig's proxy-url, as http[s]://[user:password@]host:port"
            raise CredentialsError(f"cannot use the proxy for {self.server}: {fix}") from None

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise CredentialsError(f"cannot use the certificates for {self.server}: {error}") from error
        # Python 3.13 turned on checks that many clusters' own CAs fail and that kubectl does not make.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = False  # urllib3 checks the name itself, and honours `server_name`.
        if not self.verifies:
            context.verify_mode = ssl.CERT_NONE
        return context


def load_credentials(kubeconfig: str | Path | None = None, context: str | None = None) -> Credentials:
    """From `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    # The official client takes most of a second to import, so it is loaded late and used for signing in alone.
    from kubernetes import client, config

    path = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    in_cluster = not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    found, namespace, proxy = client.Configuration(), "", None
    path = path or "~/.kube/config"
    try:
        if in_cluster:
            config.load_incluster_config(found)
        else:
            merged = config.kube_config.KubeConfigMerger(path).config
            if merged is None:
                raise FileNotFoundError("there is no such kubeconfig")
            loader = config.kube_config.KubeConfigLoader(merged, active_context=context, config_base_path=None)
            loader.load_and_set(found)
            namespace = loader.current_context["context"].get("namespace", "")
            proxy = getattr(loader, "proxy", None)
    except Exception as error:  # The loader raises many types for a malformed file.
        source = "the pod's service account" if in_cluster else path
        raise CredentialsError(f"cannot load credentials from {source}: {' '.join(str(error).split())}") from error
    lock = threading.Lock()

    # The loader renews a token minutes before it expires, so it need not be asked more than once a second.
    @lru_cache(maxsize=1)
    def token_at(second: int) -> str | None:
        with lock:
            value: str | None = found.auth_settings().get("BearerToken", {}).get("value")
        return value.strip() if value else None

    return Credentials(
        found.host.rstrip("/"),
        lambda: token_at(int(time.monotonic())),
        found.ssl_ca_cert,
        found.cert_file,
        found.key_file,
        found.verify_ssl,
        found.tls_server_name,
        proxy or _environment_proxy(found.host),
        namespace,
    )


def _environment_proxy(server: str) -> str | None:
    """The proxy from the environment, by client-go's rules.

    NO_PROXY takes names, addresses and CIDRs, and does not apply to a kubeconfig's proxy.
    """
    from kubernetes.client.rest import should_bypass_proxies

    def variable(name: str) -> str:
        return os.environ.get(name) or os.environ.get(name.lower(), "")

    exempt = f"{_NEVER_PROXIED},{variable('NO_PROXY').replace('*.', '.')}"
    proxy = variable("HTTPS_PROXY" if server.startswith("https") else "HTTP_PROXY")
    return proxy if proxy and not should_bypass_proxies(server, exempt) else None
