"""`rabbet doctor`'s checks of who leads, and of whether a handover would lose a setting."""

from collections.abc import Iterator

from rabbet.cli.doctor.check import CheckContext, CheckResult, Result
from rabbet.kube.leader_election import Lease
from rabbet.reports.container_settings import read_setup
from rabbet.reports.errors import ReportError
from rabbet.reports.installation import BINDER_LEASE, KARPENTER, PROVISIONER_DEPLOYMENT, leader_of
from rabbet.reports.karpenter_settings import differences, unsupported
from rabbet.reports.wording import span

_HAND_OVER = "to switch, scale Karpenter to zero; see docs/getting-started/migrating.md"


def leader(context: CheckContext) -> Iterator[CheckResult]:
    found = context.leadership
    holders = [f"{leader_of(each, context.now)} ({each.holder}) holds Lease {each.meta.key}" for each in found.live]
    if len(holders) > 1:
        fix = "scale one of them to zero at once, since both launch and remove nodes"
        yield CheckResult(Result.FAIL, f"there is more than one leader: {'; '.join(holders)}", fix)
    elif found.standby and any(lease.is_rabbets for lease in found.live):
        fix = f"it stands down within seconds; if this lasts, scale one of them to zero. {context.logs('provisioner')}"
        yield CheckResult(Result.FAIL, f"{holders[0]}, though {found.standby}", fix)
    elif found.leader == KARPENTER:
        yield CheckResult(Result.OK, f"Karpenter leads, because {found.standby}")
    elif found.standby:
        fix = "fix Karpenter's pods, or scale its Deployment to zero so that Rabbet takes over"
        yield CheckResult(
            Result.FAIL, f"nobody leads: {found.standby}, so Rabbet stands by, but none holds its Lease", fix
        )
    elif found.karpenters is None:
        told = holders[0] if holders else "no Lease is held"
        yield CheckResult(Result.SKIP, f"{told}; not checked: whether Karpenter runs, which takes listing Deployments")
    elif holders:
        stopped = [f"Karpenter's Deployment {each.meta.key} is scaled to zero" for each in found.karpenters]
        yield CheckResult(Result.OK, f"Rabbet leads, because {' and '.join(stopped) or 'no Deployment runs Karpenter'}")
    else:
        yield CheckResult(Result.FAIL, "nobody leads, and no Karpenter wants replicas", context.logs("provisioner"))


def provisioner(context: CheckContext) -> Iterator[CheckResult]:
    lease = context.leadership.rabbets_lease
    if leader_of(lease, context.now) or not context.leadership.standby:
        yield _holding(context, lease, "provisioner", "no node is launched or removed")
    elif context.has_no_ready_pod(PROVISIONER_DEPLOYMENT):
        yield CheckResult(
            Result.FAIL, "none of its pods is ready, so it could not take over", context.logs("provisioner")
        )
    else:
        yield CheckResult(Result.WARN, f"Rabbet stands by and does not act: {context.leadership.standby}", _HAND_OVER)


def binder(context: CheckContext) -> Iterator[CheckResult]:
    if leader_of(context.binder_lease, context.now) or not context.leadership.standby:
        yield _holding(context, context.binder_lease, "extender", "planned pods are not bound to their nodes")
    elif context.has_no_ready_pod("rabbet-extender"):
        yield CheckResult(Result.FAIL, "none of its pods is ready, so it could not take over", context.logs("extender"))
    elif context.binder_lease is None and context.hook is None:
        yield CheckResult(
            Result.FAIL, "Rabbet is not installed", "install it beside Karpenter; see docs/getting-started/migrating.md"
        )
    else:
        yield CheckResult(Result.OK, f"it stands by, and takes the Lease {BINDER_LEASE} once Karpenter has stopped")


def _holding(context: CheckContext, lease: Lease | None, program: str, consequence: str) -> CheckResult:
    if lease and leader_of(lease, context.now):
        return CheckResult(Result.OK, f"{lease.holder} holds Lease {lease.meta.key}")
    renewed = lease and lease.spec.renew_time
    since = f"for {span(context.now - renewed)}" if renewed else "yet"
    return CheckResult(Result.FAIL, f"none has led {since}, so {consequence}", context.logs(program))


def settings(context: CheckContext) -> Iterator[CheckResult]:
    karpenters = context.leadership.karpenters
    if karpenters is None:
        yield CheckResult(Result.SKIP, "not checked: Deployments may not be listed")
    # Beside a running Karpenter, one that is scaled to zero is a leftover.
    for each in [each for each in karpenters or () if each.is_active] or karpenters or ():
        try:
            yield from _compare(context, each.meta.key, each.karpenter.name if each.karpenter else "")
        except ReportError as error:
            yield CheckResult(Result.FAIL, f"cannot compare the settings: {error}", "restore it, or stop naming it")


def _compare(context: CheckContext, key: str, container: str) -> Iterator[CheckResult]:
    theirs = read_setup(context.client, key, container)
    if theirs is None:
        return
    for name in unsupported(theirs):
        fix = "turn it off in Karpenter first, and check that nothing depends on it"
        yield CheckResult(Result.FAIL, f"Karpenter's Deployment {key} has {name}, which Rabbet does not support", fix)
    ours = read_setup(context.client, f"{context.namespace}/{PROVISIONER_DEPLOYMENT}", "provisioner")
    if ours is None:
        yield CheckResult(
            Result.SKIP, f"not compared: there is no Deployment {context.namespace}/{PROVISIONER_DEPLOYMENT}"
        )
    elif found := list(differences(theirs, ours)):
        fix = "upgrade the chart with the output of `rabbet values`; if it is meant, change or delete Karpenter's too"
        yield from (CheckResult(Result.FAIL, f"{each} (Deployment {key})", fix) for each in found)
    else:
        yield CheckResult(Result.OK, f"the provisioner has the settings of Karpenter's Deployment {key}")
