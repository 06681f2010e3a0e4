"""`rabbet values`: Karpenter's settings as values of Rabbet's chart."""

from typing import Annotated

import typer

from rabbet.cli.connection import ContextOption, KubeconfigOption, connected
from rabbet.cli.output import ANSWER_IS_NO, give_up, note


def values(
    deployment: Annotated[
        str | None, typer.Option(metavar="NAMESPACE/NAME", help="Karpenter's Deployment. By default it is looked for.")
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Print the values for Rabbet's chart that keep the settings of Karpenter's Deployment. Changes nothing."""
    import yaml

    from rabbet.kube.kinds import bare_kind
    from rabbet.kube.standby import CONTROLLER
    from rabbet.reports.container_settings import read_setup
    from rabbet.reports.errors import ReportError
    from rabbet.reports.karpenter_settings import chart_values, unsupported

    with connected(kubeconfig, context) as client:
        if deployment and "/" not in deployment.strip("/"):
            give_up(f"--deployment: write NAMESPACE/NAME, such as kube-system/{deployment.strip('/')}")
        if deployment:
            found = [*filter(None, [client.get(CONTROLLER, deployment)])]
        else:
            found = [each for each in client.list(CONTROLLER) if each.karpenter]
            found = [each for each in found if each.is_active] or found
        if len(found) > 1:
            give_up(f"choose one with --deployment: {', '.join(each.meta.key for each in found)}")
        if not found or not (container := found[0].karpenter):
            give_up(f"{deployment} is not a Deployment of Karpenter" if deployment else "no Deployment runs Karpenter")
        meta = found[0].meta
        try:
            setup = read_setup(client, meta.key, container.name) or give_up(f"Deployment {meta.key} has gone")
        except ReportError as error:
            give_up(f"Deployment {meta.key}: {error}")
        account_key = f"{meta.namespace}/{setup.pod.get('serviceAccountName', 'default')}"
        account = client.get(bare_kind("v1", "ServiceAccount", "serviceaccounts"), account_key)
    written = yaml.safe_dump(chart_values(setup, account.meta.annotations if account else {}), sort_keys=False)
    print(f"# From Karpenter's Deployment {meta.key}.\n{written}", end="")
    if "secretKeyRef:" in written or "volumes:" in written:
        note(f"note: the values name Secrets or volumes of the namespace {meta.namespace}; install there, or copy them")
    for name in (missing := unsupported(setup)):
        note(f"error: Rabbet does not support {name}; turn it off in Karpenter before you switch")
    if missing:
        raise typer.Exit(ANSWER_IS_NO)
