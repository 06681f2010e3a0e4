"""Start-up steps that the programs share: the API client and leader election."""

from collections.abc import Callable

import structlog
from prometheus_client import Counter, Gauge

from rabbet.kube.client import Client
from rabbet.kube.credentials import CredentialsError
from rabbet.kube.leader_election import LeaderElection
from rabbet.kube.standby import Standby
from rabbet.program.metrics import count_request, publish_build
from rabbet.program.settings import LeaderSettings, Settings

log = structlog.get_logger()

_LEADING = Gauge("leader_election_master_status", "1 on the replica that holds the Lease.", ["name"])
_FAILED_RENEWALS = Counter("leader_election_slowpath", "Renewals of the Lease that had to be tried again.", ["name"])
_STANDING_BY = Gauge("rabbet_standing_by", "1 while Rabbet does not act because Karpenter runs.")


def connect(settings: Settings, program: str) -> Client:
    """The program's API client. Exits with status 2 when there are no usable credentials."""
    try:
        client = Client.connect(
            settings.kubeconfig, agent=program, qps=settings.kube_client_qps, burst=settings.kube_client_burst
        )
    except CredentialsError as error:
        log.error(str(error))
        raise SystemExit(2) from error
    client.on_answer = count_request
    publish_build()
    return client


def election_for(
    settings: LeaderSettings, client: Client, standby: Standby, on_elected: Callable[[], None]
) -> LeaderElection:
    _STANDING_BY.set_function(lambda: standby.karpenter is not None)
    election = LeaderElection(
        client,
        settings.lease_namespace,
        settings.leader_election_name,
        settings.lease_duration,
        is_disabled=settings.disable_leader_election,
        on_elected=on_elected,
        objection=standby.objection,
    )
    _LEADING.labels(settings.leader_election_name).set_function(lambda: election.is_leading)
    election.on_failed_renewal = _FAILED_RENEWALS.labels(settings.leader_election_name).inc
    return election
