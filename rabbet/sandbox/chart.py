"""Renders the Helm chart with the real helm. `python -m rabbet.sandbox.chart` writes deploy/rabbet.yaml anew."""

import re
import subprocess

from rabbet.sandbox import binaries
from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.errors import SandboxError

_HEADER = """\
# The chart with its default values and no CRDs. Do not edit: `python -m rabbet.sandbox.chart` writes it.
#
#   kubectl apply --server-side -f deploy/crds
#   CLUSTER_NAME=... IMAGE_REPOSITORY=... envsubst < deploy/rabbet.yaml | kubectl apply -f -
"""


def render(*arguments: str) -> str:
    """Takes further arguments for `helm template`."""
    argv = [
        *(str(binaries.install(binaries.HELM) / "helm"), "template", "rabbet", str(DEPLOY / "chart")),
        *("--namespace=kube-system", f"--kube-version={binaries.KUBERNETES_VERSION}.0", *arguments),
    ]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SandboxError(done.stderr.strip())
    return done.stdout


def plain_yaml() -> str:
    rendered = render(
        "--no-hooks",
        "--set=crds.install=false",
        "--set-literal=settings.clusterName=${CLUSTER_NAME}",
        "--set-literal=image.repository=${IMAGE_REPOSITORY}",
    )
    return _HEADER + re.sub(r"^# Source: .*\n", "", rendered, flags=re.MULTILINE)


if __name__ == "__main__":
    (DEPLOY / "rabbet.yaml").write_text(plain_yaml())
