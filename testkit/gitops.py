"""How Argo CD and Flux apply manifests and look for differences."""

import yaml

AS_THE_TOOL = ("--server-side", "--field-manager=gitops", "-f", "-")


def is_within(written, stored):
    """Argo CD's own comparison: whatever git holds is stored unchanged."""
    if isinstance(written, dict):
        return isinstance(stored, dict) and all(is_within(each, stored.get(key)) for key, each in written.items())
    if isinstance(written, list):
        return len(written) == len(stored or ()) and all(map(is_within, written, stored or ()))
    return written == stored


def assert_in_sync(cluster, manifests):
    cluster.kubectl("diff", *AS_THE_TOOL, stdin=yaml.safe_dump_all(manifests))
    for each in manifests:
        stored = cluster.get(each["kind"], each["metadata"]["name"], each["metadata"].get("namespace"))
        assert is_within(each, stored), (each, stored)
