"""`rabbet owned`: the names that the uninstall steps hand to kubectl."""

from enum import StrEnum
from typing import Annotated

import typer

from rabbet.cli.connection import ContextOption, KubeconfigOption, connected
from rabbet.cli.output import give_up


class Resource(StrEnum):
    NODE_POOLS = "nodepools"
    NODE_CLAIMS = "nodeclaims"
    NODE_CLASSES = "ec2nodeclasses"


def owned(
    resource: Annotated[Resource, typer.Argument()], kubeconfig: KubeconfigOption = None, context: ContextOption = None
) -> None:
    """List Rabbet's objects as `kubectl get -o name` would, without those of another provider."""
    from rabbet.api.meta import Bare
    from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
    from rabbet.kube import kinds
    from rabbet.kube.standby import CONTROLLER, karpenter_activity

    ours = [each.referring_to(EC2_NODE_CLASS) for each in (kinds.NODE_POOL, kinds.NODE_CLAIM)]
    [kind] = (each.read_as(Bare) for each in (*ours, EC2_NODE_CLASS) if each.plural == resource)
    with connected(kubeconfig, context) as client:
        if activity := karpenter_activity(client.list(CONTROLLER), ()):
            give_up(f"{activity}, so the {resource} are Karpenter's and not Rabbet's")
        found = client.list(kind)
    for each in found:
        print(f"{kind.name.lower()}.{kind.group}/{each.meta.name}")
