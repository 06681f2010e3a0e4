import base64
import json
import socket
import threading

import pytest

from rabbet.kube.client import ApiError, Client
from rabbet.kube.credentials import CredentialsError, load_credentials

PROXY = "http://127.0.0.1:1"


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def write(server, **cluster):
        config = {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": server, **cluster}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return write


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_proxied"),
    [
        ("https://192.0.2.1:443", "", True),
        ("https://192.0.2.1:443", "192.0.2.1", False),
        ("https://192.0.2.1:443", "example.test, 192.0.2.0/24", False),
        ("https://192.0.2.1:443", "198.51.100.0/24", True),
        ("https://[2001:db8::1]:443", "2001:db8::/108", False),
        ("https://api.eks.example.test", ".example.test", False),
        ("https://api.eks.example.test", "*.example.test", False),
        ("https://api.eks.example.test", "ample.test", True),
        ("https://api.eks.example.test", "*", False),
        ("https://127.0.0.1:6443", "", False),
        ("http://api.example.test", "", False),
    ],
)
def test_https_proxy_is_used_unless_the_server_is_exempt(kubeconfig, monkeypatch, server, no_proxy, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert load_credentials(kubeconfig(server)).proxy == (PROXY if is_proxied else None)


def test_a_kubeconfigs_proxy_gets_its_password_whatever_no_proxy_says(kubeconfig, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    heard = []
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)

        def refuse():
            with proxy.accept()[0] as connection, connection.makefile() as lines:
                heard.extend(line.strip() for line in iter(lines.readline, "\n"))
                connection.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

        threading.Thread(target=refuse, daemon=True).start()
        url = f"http://ann:p%40ss%C3%A9@127.0.0.1:{proxy.getsockname()[1]}"
        with pytest.raises(ApiError) as raised:
            Client.connect(kubeconfig("https://127.0.0.1:2", **{"proxy-url": url})).request("GET", "/api", tries=1)

    assert heard[0].startswith("CONNECT 127.0.0.1:2 ")
    assert f"proxy-authorization: Basic {base64.b64encode('ann:p@ssé'.encode()).decode()}" in heard
    assert "p%40ss" not in str(raised.value)


@pytest.mark.parametrize("url", ["socks5://ann:secret@127.0.0.1:1", "http://ann:secret@127.0.0.1:port"])
def test_an_unusable_proxy_is_refused_without_showing_its_password(kubeconfig, url):
    with pytest.raises(CredentialsError, match="cannot use the proxy") as raised:
        Client.connect(kubeconfig("https://127.0.0.1:2", **{"proxy-url": url}))

    assert "secret" not in str(raised.value)
