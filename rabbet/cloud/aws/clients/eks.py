"""The EKS client: the endpoint, CA and service CIDR that a node needs to join, and the cluster's version and ARN."""

from msgspec import Struct

from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.user_data.bootstrap import Cluster


class _Authority(Struct, frozen=True):
    data: str = ""


class _Network(Struct, frozen=True, rename="camel"):
    service_ipv4_cidr: str = ""
    service_ipv6_cidr: str = ""


class _Cluster(Struct, rename="camel"):
    arn: str = ""
    version: str = ""
    endpoint: str = ""
    certificate_authority: _Authority = _Authority()
    kubernetes_network_config: _Network = _Network()


class _Answer(Struct):
    cluster: _Cluster


def _described(session: Session, name: str) -> _Cluster:
    return session.call("eks", "DescribeCluster", {"name": name}, _Answer).cluster


def cluster_arn(session: Session) -> str:
    return _described(session, session.settings.cluster_name).arn


def cluster_version(session: Session) -> str:
    """Such as "1.34"."""
    return _described(session, session.settings.cluster_name).version


def describe_cluster(session: Session, name: str) -> Cluster:
    cluster = _described(session, name)
    network = cluster.kubernetes_network_config
    cidr = network.service_ipv4_cidr or network.service_ipv6_cidr
    return Cluster(name, cluster.endpoint, cluster.certificate_authority.data, cidr)
