"""`rabbet doctor`'s checks of what the cluster and the AWS account hold."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, field

from rabbet.api.capacity_buffer import READY_FOR_PROVISIONING
from rabbet.api.karpenter.nodeclaim import LAUNCHED
from rabbet.api.meta import FALSE, Condition, Meta, find_condition
from rabbet.cli.doctor.check import MUTATING_HOOKS, VALIDATING_HOOKS, CheckContext, CheckResult, Result
from rabbet.cli.output import silence_logs
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.cloud.aws.optional_actions import OPTIONAL_LOOKUPS
from rabbet.cloud.provider import CloudError
from rabbet.kube import kinds
from rabbet.reports.installation import cluster_region
from rabbet.reports.wording import counted, some_of
from rabbet.state.buffers import CAPACITY_BUFFER
from rabbet.state.nodepool_readiness import VALIDATION_SUCCEEDED, ReadyNodePool, nodepool_readiness
from rabbet.state.objects import Objects, by_key

_POLICY_FIX = (
    "give the provisioner's role the policy in docs/concepts/aws.md, and check its service account's annotation"
)
_UPGRADE_FIX = "upgrade Karpenter and its CRDs to 1.1 or later, then follow docs/getting-started/migrating.md"
_DENIALS = ("AuthCheckFailed", "Unauthorized", "AccessDenied", "AuthFailure", "NoCredentials", "InvalidClientTokenId")
_DISCOVERY = {
    "SubnetsReady": "tag the subnets, usually karpenter.sh/discovery=<cluster>, or fix subnetSelectorTerms",
    "SecurityGroupsReady": "tag a group, usually karpenter.sh/discovery=<cluster>, or fix securityGroupSelectorTerms",
    "AMIsReady": "fix amiSelectorTerms",
    "InstanceProfileReady": "create the node role, or fix spec.role or spec.instanceProfile",
    VALIDATION_SUCCEEDED: "fix what the message names",
}


class _Version(Struct):
    name: str
    served: bool = False


class _Conversion(Struct):
    strategy: str = "None"


class _DefinitionSpec(Struct):
    versions: tuple[_Version, ...] = ()
    conversion: _Conversion = field(default_factory=_Conversion)


class _Definition(Struct):
    spec: _DefinitionSpec
    meta: Meta = field(name="metadata")


_DEFINITION = kinds.bare_kind(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"
).read_as(_Definition)


def crds(context: CheckContext) -> Iterator[CheckResult]:
    is_sound, everywhere = True, {"v1", "v1beta1"}
    for kind in (kinds.NODE_POOL, EC2_NODE_CLASS, kinds.NODE_CLAIM):
        name = f"{kind.plural}.{kind.api_version.partition('/')[0]}"
        found = context.client.get(_DEFINITION, name)
        served = {each.name for each in found.spec.versions if each.served} if found else set()
        if found is None:
            is_sound = False
            yield CheckResult(Result.FAIL, f"{name} is missing", "kubectl apply --server-side -f deploy/crds/")
        elif "v1" not in served:
            is_sound = False
            yield CheckResult(Result.FAIL, f"{name} does not serve v1", _UPGRADE_FIX)
        elif found.spec.conversion.strategy == "Webhook":
            is_sound = False
            message = f"{name} uses Karpenter's conversion webhook; without it even listing can fail"
            yield CheckResult(Result.FAIL, message, _UPGRADE_FIX)
        elif kind is not kinds.NODE_CLAIM:
            everywhere &= served
    if is_sound:
        yield CheckResult(Result.OK, f"all three are installed, and take {' and '.join(sorted(everywhere))} manifests")


def leftovers(context: CheckContext) -> Iterator[CheckResult]:
    found = [
        (kind, each)
        for kind in (MUTATING_HOOKS, VALIDATING_HOOKS)
        for each in context.client.list(kind)
        if each.meta.name.endswith((".karpenter.sh", ".karpenter.k8s.aws"))
    ]
    for kind, each in found:
        blocks = any(hook.failure_policy == "Fail" for hook in each.webhooks)
        message = f"Karpenter's webhook {each.meta.name} is still there" + ", and can block writes" * blocks
        yield CheckResult(
            Result.FAIL if blocks else Result.WARN, message, f"kubectl delete {kind.name.lower()} {each.meta.name}"
        )
    if not found:
        yield CheckResult(Result.OK, "no webhook of Karpenter's is left")


def _is_denial(condition: Condition) -> bool:
    text = f"{condition.reason} {condition.message}"
    return not condition.is_true and any(word in text for word in _DENIALS)


def aws_access(context: CheckContext) -> Iterator[CheckResult]:
    """Checks AWS access from the provisioner's reports, since the caller's credentials are not the same."""
    told = [(f"EC2NodeClass {each.meta.name}", one) for each in context.classes for one in each.conditions]
    told += [
        (f"NodeClaim {each.name}", one)
        for each in context.client.list(kinds.NODE_CLAIM.referring_to(EC2_NODE_CLASS))
        if (one := find_condition(each.conditions, LAUNCHED))
    ]
    denied = {one.message: where for where, one in told if _is_denial(one)}
    unreachable = {one.message: where for where, one in told if one.reason == "CloudUnreachable"}
    for message, where in list(denied.items())[:5]:
        yield CheckResult(Result.FAIL, f"{where}: {message}", _POLICY_FIX)
    if unreachable and not denied:
        message, where = next(iter(unreachable.items()))
        yield CheckResult(Result.FAIL, f"{where}: {message}", "check the provisioner's credentials, region and network")
    if denied or unreachable:
        return
    if any(one.type == VALIDATION_SUCCEEDED and one.is_true for _, one in told):
        yield CheckResult(Result.OK, "the provisioner has validated a NodeClass with AWS, and reports no denied call")
    else:
        yield CheckResult(
            Result.SKIP, "not checked: the provisioner tries its permissions once a NodeClass has resolved"
        )


def aws_dry_runs(context: CheckContext) -> Iterator[CheckResult]:
    """Dry-runs each AWS call with the caller's credentials, to try a role before the provisioner gets it."""
    if not context.aws_cluster:
        return
    from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
    from rabbet.cloud.aws.read_only import Account

    silence_logs()
    region = cluster_region(Objects(pools=context.pools, classes=context.classes))
    version = msgspec.json.decode(context.client.request("GET", "/version"))["gitVersion"]
    try:
        tried = Account(region, "", context.aws_cluster, version).permissions(
            [as_ec2(each.value) for each in context.classes if each.value]
        )
    except CloudError as error:
        yield CheckResult(
            Result.FAIL, f"cannot ask AWS: {error}", "sign in as the provisioner's role, as with AWS_PROFILE"
        )
        return
    for each in tried:
        if each.verdict == "denied":
            lost = OPTIONAL_LOOKUPS.get(each.action)
            message = f"{each.action} is denied to your credentials" + (f", so {lost}" if lost else "")
            yield CheckResult(Result.WARN if lost else Result.FAIL, message, "add it, as in docs/concepts/aws.md")
        elif each.verdict == "unknown":
            yield CheckResult(Result.SKIP, f"{each.action} not checked: {each.message}")
    if allowed := sum(each.verdict == "allowed" for each in tried):
        yield CheckResult(Result.OK, f"{allowed} of {counted(len(tried), 'action')} are allowed in {region}")


def discovery(context: CheckContext) -> Iterator[CheckResult]:
    if not context.classes:
        yield CheckResult(Result.WARN, "there is no EC2NodeClass", "apply one, such as examples/first-cluster.yaml")
    for each in (each for each in context.classes if each.value):
        title = f"EC2NodeClass {each.meta.name}"
        parts = [one for one in each.conditions if one.type in _DISCOVERY]
        failed = [one for one in parts if not one.is_true]
        if not parts:
            yield CheckResult(Result.FAIL, f"{title} has not been looked up", context.logs("provisioner"))
        elif not failed:
            found = {"subnet": "subnets", "security group": "securityGroups", "AMI": "amis"}
            counts = (counted(_length(each.status.get(key)), noun) for noun, key in found.items())
            yield CheckResult(Result.OK, f"{title} finds {', '.join(counts)}")
        for one in parts:
            if one.is_true and one.reason == "AL2EndOfLife":
                yield CheckResult(Result.WARN, f"{title}: {one.message}")
            elif (
                one in failed and one.reason not in ("DependenciesNotReady", "CloudUnreachable") and not _is_denial(one)
            ):
                yield CheckResult(Result.FAIL, f"{title}: {one.message or one.reason}", _DISCOVERY[one.type])


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sequence) else 0


def pools(context: CheckContext) -> Iterator[CheckResult]:
    if not context.pools:
        yield CheckResult(Result.WARN, "there is no NodePool", "apply one, such as examples/first-cluster.yaml")
    classes, sound = by_key(context.classes), []
    for each in (each for each in context.pools if each.value):
        verdict, name = nodepool_readiness(each, classes), each.meta.name
        joining = find_condition(each.conditions, "NodeRegistrationHealthy")
        if not isinstance(verdict, ReadyNodePool):
            is_missing = verdict.reason == "NodeClassNotFound"
            fix = "apply the NodeClass, or fix the NodePool's nodeClassRef" if is_missing else "fix the NodeClass first"
            yield CheckResult(
                Result.FAIL, f"NodePool {name} cannot launch nodes: {verdict.message.partition(': ')[0]}", fix
            )
        elif joining and joining.status == FALSE:
            fix = "see 'A node never joins' in docs/getting-started/troubleshooting.md"
            yield CheckResult(Result.FAIL, f"NodePool {name}: {joining.message}", fix)
        else:
            sound.append(name)
    if sound:
        yield CheckResult(Result.OK, f"can launch nodes: {some_of(sound, 5)}")


def unsupported(context: CheckContext) -> Iterator[CheckResult]:
    findings = [
        CheckResult(
            Result.FAIL, f"{kind} {each.meta.name}: {problem}", "until it is fixed, it launches and replaces no node"
        )
        for kind, stored in (("NodePool", context.pools), ("EC2NodeClass", context.classes))
        for each in stored
        for problem in each.problems
    ]
    yield from findings
    for overlay in context.client.list(kinds.NODE_OVERLAY):
        verdict = find_condition(overlay.conditions, VALIDATION_SUCCEEDED)
        if problem := "; ".join(overlay.problems) or (verdict.message if verdict and not verdict.is_true else ""):
            findings.append(CheckResult(Result.WARN, f"NodeOverlay {overlay.meta.name}: {problem}", "fix or delete it"))
            yield findings[-1]
    for buffer in context.client.list(CAPACITY_BUFFER):
        ready = find_condition(buffer.status.conditions, READY_FOR_PROVISIONING)
        if not (ready and ready.is_true):
            why, fix = (
                (ready.message, "fix or delete it")
                if ready
                else ("it has no status", "turn on the gate CapacityBuffer")
            )
            findings.append(CheckResult(Result.WARN, f"CapacityBuffer {buffer.meta.key} keeps nothing: {why}", fix))
            yield findings[-1]
    if not findings:
        yield CheckResult(Result.OK, "every field and kind in use is supported")
