"""`rabbet ungate`: the last step of an uninstall, and the way out when all of Rabbet is down."""

from rabbet.cli.connection import ContextOption, KubeconfigOption, connected
from rabbet.cli.output import give_up


def ungate(kubeconfig: KubeconfigOption = None, context: ContextOption = None) -> None:
    """Remove Rabbet's scheduling gate from every pod. Other gates stay."""
    from rabbet.kube.gates import gated_pods, lift_gate

    with connected(kubeconfig, context) as client:
        pods = gated_pods(client)
        refused = [pod.key for pod in pods if not lift_gate(client, pod)]
    if refused:
        give_up(f"still gated: {', '.join(refused)}; you need the right to patch these pods")
    print(f"Pods ungated: {len(pods)}")
