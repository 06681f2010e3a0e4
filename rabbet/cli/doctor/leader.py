"""`rabbet doctor`'s checks of who leads, and of whether a handover would lose a setting."""

from collections.abc import Iterator

from rabbet.cli.display import span
from rabbet.cli.doctor.check import Finding, Result, Visit
from rabbet.kube.leader_election import Lease
from rabbet.reports.container_settings import SetupError, read_setup
from rabbet.reports.installation import BINDER_LEASE, KARPENTER, PROVISIONER_DEPLOYMENT, leader_of
from rabbet.reports.karpenter_settings import differences, unsupported

_HAND_OVER = "to switch, scale Karpenter to zero; see docs/getting-started/migrating.md"


def leader(visit: Visit) -> Iterator[Finding]:
    found = visit.leadership
    holders = [f"{leader_of(each, visit.now)} ({each.holder}) holds Lease {each.meta.key}" for each in found.live]
    if len(holders) > 1:
        fix = "scale one of them to zero at once, since both buy and remove nodes"
        yield Finding(Result.FAIL, f"there is more than one leader: {'; '.join(holders)}", fix)
    elif found.standby and any(lease.is_rabbets for lease in found.live):
        fix = f"it stands down within seconds; if this lasts, scale one of them to zero. {visit.logs('provisioner')}"
        yield Finding(Result.FAIL, f"{holders[0]}, though {found.standby}", fix)
    elif found.leader == KARPENTER:
        yield Finding(Result.OK, f"Karpenter leads, because {found.standby}")
    elif found.standby:
        fix = "mend Karpenter's pods, or scale its Deployment to zero so that Rabbet takes over"
        yield Finding(Result.FAIL, f"nobody leads: {found.standby}, so Rabbet stands by, but none holds its Lease", fix)
    elif found.karpenters is None:
        told = holders[0] if holders else "no Lease is held"
        yield Finding(Result.SKIP, f"{told}; not checked: whether Karpenter runs, which takes listing Deployments")
    elif holders:
        stopped = [f"Karpenter's Deployment {each.meta.key} is scaled to zero" for each in found.karpenters]
        yield Finding(Result.OK, f"Rabbet leads, because {' and '.join(stopped) or 'no Deployment runs Karpenter'}")
    else:
        yield Finding(Result.FAIL, "nobody leads, and no Karpenter wants replicas", visit.logs("provisioner"))


def provisioner(visit: Visit) -> Iterator[Finding]:
    lease = visit.leadership.rabbets_lease
    if leader_of(lease, visit.now) or not visit.leadership.standby:
        yield _holding(visit, lease, "provisioner", "no node is bought or removed")
    elif visit.has_no_ready_pod(PROVISIONER_DEPLOYMENT):
        yield Finding(Result.FAIL, "none of its pods is ready, so it could not take over", visit.logs("provisioner"))
    else:
        yield Finding(Result.WARN, f"Rabbet stands by and does not act: {visit.leadership.standby}", _HAND_OVER)


def binder(visit: Visit) -> Iterator[Finding]:
    if leader_of(visit.binder_lease, visit.now) or not visit.leadership.standby:
        yield _holding(visit, visit.binder_lease, "extender", "planned pods are not bound to their nodes")
    elif visit.has_no_ready_pod("rabbet-extender"):
        yield Finding(Result.FAIL, "none of its pods is ready, so it could not take over", visit.logs("extender"))
    elif visit.binder_lease is None and visit.hook is None:
        yield Finding(
            Result.FAIL, "Rabbet is not installed", "install it beside Karpenter; see docs/getting-started/migrating.md"
        )
    else:
        yield Finding(Result.OK, f"it stands by, and takes the Lease {BINDER_LEASE} once Karpenter has stopped")


def _holding(visit: Visit, lease: Lease | None, program: str, consequence: str) -> Finding:
    if lease and leader_of(lease, visit.now):
        return Finding(Result.OK, f"{lease.holder} holds Lease {lease.meta.key}")
    renewed = lease and lease.spec.renew_time
    since = f"for {span(visit.now - renewed)}" if renewed else "yet"
    return Finding(Result.FAIL, f"none has led {since}, so {consequence}", visit.logs(program))


def settings(visit: Visit) -> Iterator[Finding]:
    karpenters = visit.leadership.karpenters
    if karpenters is None:
        yield Finding(Result.SKIP, "not checked: Deployments may not be listed")
    # Beside a running Karpenter, one that is scaled to zero is a leftover.
    for each in [each for each in karpenters or () if each.is_active] or karpenters or ():
        try:
            yield from _compare(visit, each.meta.key, each.karpenter.name if each.karpenter else "")
        except SetupError as error:
            yield Finding(Result.FAIL, f"cannot compare the settings: {error}", "restore it, or stop naming it")


def _compare(visit: Visit, key: str, container: str) -> Iterator[Finding]:
    theirs = read_setup(visit.client, key, container)
    if theirs is None:
        return
    for name in unsupported(theirs):
        fix = "turn it off in Karpenter first, and check that nothing depends on it"
        yield Finding(Result.FAIL, f"Karpenter's Deployment {key} has {name}, which Rabbet does not support", fix)
    ours = read_setup(visit.client, f"{visit.namespace}/{PROVISIONER_DEPLOYMENT}", "provisioner")
    if ours is None:
        yield Finding(Result.SKIP, f"not compared: there is no Deployment {visit.namespace}/{PROVISIONER_DEPLOYMENT}")
    elif found := list(differences(theirs, ours)):
        fix = "upgrade the chart with the output of `rabbet values`; if it is meant, change or delete Karpenter's too"
        yield from (Finding(Result.FAIL, f"{each} (Deployment {key})", fix) for each in found)
    else:
        yield Finding(Result.OK, f"the provisioner has the settings of Karpenter's Deployment {key}")
