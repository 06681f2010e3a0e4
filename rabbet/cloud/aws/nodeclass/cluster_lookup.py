"""What nodes must know of the cluster. It comes from the settings, and EKS is asked for the rest."""

import math
from collections.abc import Collection
from functools import partial

from rabbet.cloud.aws.api.ec2nodeclass import Family
from rabbet.cloud.aws.clients.eks import cluster_version, describe_cluster
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.user_data.bootstrap import Cluster
from rabbet.kube.rate_limit import Clock

# In lookup intervals.
_VERSION_INTERVALS, _RECENT_INTERVALS, _CLUSTER_INTERVALS = 5, 5, 720


class ClusterLookup:
    """The cluster's endpoint, CA, Service CIDR and version."""

    def __init__(self, session: Session, settings: AwsSettings, lookups: LookupCache, clock: Clock) -> None:
        self._session, self._settings, self._lookups, self._clock = session, settings, lookups, clock
        self._last_described = ("", -math.inf)
        """The CA that EKS last gave, and when."""
        self._stale_before = -math.inf

    def given(self) -> Cluster:
        settings = self._settings
        ca_bundle = settings.cluster_ca_bundle or settings.own_ca_bundle()
        return Cluster(
            settings.cluster_name, settings.cluster_endpoint, ca_bundle, settings.cluster_cidr, settings.cluster_dns
        )

    def completed(self, given: Cluster, family: Family) -> Cluster:
        has_enough = given.endpoint and given.ca_bundle and (given.service_cidr or family is not Family.AL2023)
        if has_enough or family is Family.CUSTOM:
            return given
        interval = _CLUSTER_INTERVALS * self._settings.lookup_interval
        eks = self._lookups.get("cluster", self._describe, interval, self._stale_before)
        return Cluster(
            given.name,
            given.endpoint or eks.endpoint,
            given.ca_bundle or eks.ca_bundle,
            given.service_cidr or eks.service_cidr,
            given.dns_ip,
        )

    def kubernetes_version(self) -> str:
        if self._settings.eks_control_plane:
            interval = _VERSION_INTERVALS * self._settings.lookup_interval
            try:
                return self._lookups.get("version", partial(cluster_version, self._session), interval)
            except AwsError as error:
                if not error.is_forbidden:
                    raise
        return self._settings.kubernetes_version()

    def ca_hash(self, cluster: Cluster, recorded: Collection[str]) -> str:
        """Empty while a node has another CA and EKS has not confirmed this one lately: the node's may be the newer."""
        found = cluster.ca_hash
        if all(each == found for each in recorded) or self.given().ca_bundle:
            return found
        now, interval = self._clock(), self._settings.lookup_interval.total_seconds()
        self._stale_before = now - interval
        bundle, described_at = self._last_described
        return found if bundle == cluster.ca_bundle and now < described_at + _RECENT_INTERVALS * interval else ""

    def _describe(self) -> Cluster:
        eks = describe_cluster(self._session, self._settings.cluster_name)
        self._last_described = (eks.ca_bundle, self._clock())
        return eks
