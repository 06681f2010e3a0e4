"""The EKS client: the endpoint, CA and service CIDR that a node needs to join."""

from msgspec import Struct

from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.user_data.bootstrap import Cluster


class _Authority(Struct, frozen=True):
    data: str = ""


class _Network(Struct, frozen=True, rename="camel"):
    service_ipv4_cidr: str = ""
    service_ipv6_cidr: str = ""


class _Cluster(Struct, rename="camel"):
    endpoint: str = ""
    certificate_authority: _Authority = _Authority()
    kubernetes_network_config: _Network = _Network()


class _Answer(Struct):
    cluster: _Cluster


def describe_cluster(session: Session, name: str) -> Cluster:
    cluster = session.call("eks", "DescribeCluster", {"name": name}, _Answer).cluster
    network = cluster.kubernetes_network_config
    cidr = network.service_ipv4_cidr or network.service_ipv6_cidr
    return Cluster(name, cluster.endpoint, cluster.certificate_authority.data, cidr)
