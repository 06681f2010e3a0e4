"""Windows: one PowerShell block, with the user's script and then the image's bootstrap script."""

import re

from rabbet.cloud.aws.user_data.bootstrap import Bootstrap, UserDataError

_TAG = re.compile(r"</?powershell>", re.IGNORECASE)
_WRAPPED = re.compile(r"<powershell>(.*)</powershell>", re.IGNORECASE | re.DOTALL)


def render(bootstrap: Bootstrap, own: str) -> str:
    cluster = bootstrap.cluster
    options = {
        "EKSClusterName": cluster.name,
        "APIServerEndpoint": cluster.endpoint,
        "Base64ClusterCA": cluster.ca_bundle,
        "KubeletExtraArgs": bootstrap.kubelet_flags(),
    }
    if bootstrap.dns_ips:
        options["DNSClusterIP"] = bootstrap.dns_ips[0]
    arguments = " ".join(f"-{name} {_quoted(value)}" for name, value in options.items())
    lines = (
        own_script(own),
        '[string]$EKSBootstrapScriptFile = "$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1"',
        f"& $EKSBootstrapScriptFile {arguments}",
    )
    script = "\n".join(line for line in lines if line)
    if _TAG.search(script):
        raise UserDataError("it goes inside a <powershell> block; give only the script, without tags")
    return f"<powershell>\n{script}\n</powershell>"


def own_script(text: str) -> str:
    text = text.removeprefix("\ufeff").strip()
    return wrapped[1].strip() if (wrapped := _WRAPPED.fullmatch(text)) else text


def _quoted(text: str) -> str:
    """A PowerShell string literal. PowerShell also ends a single-quoted string at a typographic quote."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
