import json

from rabbet.admission.conversion import convert
from rabbet.admission.files import review_documents
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.cluster.build import read_cluster
from rabbet.files.documents import read_text
from testkit.manifest_builders import NODE, pool

REFERENCE = {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"}
THEIRS = [
    pool({f"{NODE}.nodeClassRef": REFERENCE, "spec.replicas": 2}),
    pool({"kind": "NodeClaim", "spec": {"nodeClassRef": REFERENCE}}),
]


def documents(manifests):
    return read_text(json.dumps(manifests)).documents


def test_another_providers_objects_are_not_judged_converted_or_planned_with():
    assert list(review_documents(AwsCloud(), documents(THEIRS))) == []
    assert convert(AwsCloud(), documents(THEIRS)).manifests == THEIRS
    cluster = read_cluster(AwsCloud(), documents(THEIRS))
    assert (cluster.objects.pools, cluster.objects.claims, cluster.problems) == ((), [], ())
    assert "1 NodePool of another provider" in cluster.notes[0]


def test_a_misspelt_reference_is_still_an_error():
    misspelt = documents([pool({f"{NODE}.nodeClassRef.kind": "EC2Nodeclass"})])
    (reviewed,) = review_documents(AwsCloud(), misspelt)
    assert "write EC2NodeClass" in str(reviewed.verdict.problems[0])
    assert "write EC2NodeClass" in read_cluster(AwsCloud(), misspelt).problems[0]
