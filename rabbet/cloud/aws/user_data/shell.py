"""AL2 and Ubuntu: the user's parts, then a script that runs the image's bootstrap.sh."""

import shlex

from rabbet.cloud.aws.user_data import mime
from rabbet.cloud.aws.user_data.bootstrap import Bootstrap


def render(bootstrap: Bootstrap, own: str) -> str:
    cluster = bootstrap.cluster
    options = {"--apiserver-endpoint": cluster.endpoint, "--b64-cluster-ca": cluster.ca_bundle}
    if bootstrap.dns_ips:
        options["--dns-cluster-ip"] = bootstrap.dns_ips[0]
        if ":" in bootstrap.dns_ips[0]:
            options["--ip-family"] = "ipv6"
    options |= {"--use-max-pods": "false", "--kubelet-extra-args": bootstrap.kubelet_flags()}
    if bootstrap.raid0:
        options["--local-disks"] = "raid0"
    command = shlex.join(["/etc/eks/bootstrap.sh", cluster.name, *(word for pair in options.items() for word in pair)])
    return mime.multipart([*mime.user_parts(own), mime.part(mime.SHELL, f"#!/bin/bash -xe\n{command}\n")])
