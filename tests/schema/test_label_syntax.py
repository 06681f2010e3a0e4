import pytest

from rabbet.cloud.aws.api.validate import read_class
from rabbet.schema.validate import claim_problems, read_pool
from testkit.manifest_builders import NODE, node_class, pool


def key(prefix_length, name="team"):
    return ("a" * 49 + ".") * 5 + "b" * (prefix_length - 250) + "/" + name


PLACES = {
    "metadata.labels": lambda key: {key: "x"},
    "metadata.annotations": lambda key: {key: "x"},
    "metadata.finalizers": lambda key: [key],
    "spec.template.metadata.labels": lambda key: {key: "x"},
    "spec.template.metadata.annotations": lambda key: {key: "x"},
    f"{NODE}.taints": lambda key: [{"key": key, "effect": "NoSchedule"}],
    f"{NODE}.startupTaints": lambda key: [{"key": key, "effect": "NoSchedule"}],
    f"{NODE}.requirements": lambda key: [{"key": key, "operator": "Exists"}],
}


@pytest.mark.parametrize("place", PLACES)
def test_a_prefix_may_have_253_characters_and_no_more(place):
    assert read_pool(pool({place: PLACES[place](key(253))})).problems == ()
    (problem,) = read_pool(pool({place: PLACES[place](key(254))})).problems
    assert problem.field.startswith(place)
    assert "253" in problem.explanation


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("bad", ["a" * 64, "/a", "a/", "a/b/c", "a..b/c", "a_b/c", "a\n", "é"])
def test_a_key_that_kubernetes_refuses_is_refused(place, bad):
    (problem,) = read_pool(pool({place: PLACES[place](bad)})).problems
    assert problem.field.startswith(place)


def test_the_longest_key_that_kubernetes_takes_may_label_a_class():
    assert read_class(node_class({"metadata.labels": {key(253, "n" * 63): "x"}})).problems == ()


def test_a_claim_is_held_to_the_same_keys():
    spec = pool({f"{NODE}.taints": PLACES[f"{NODE}.taints"](key(254))})["spec"]["template"]["spec"]
    assert [each.field for each in claim_problems(pool({"kind": "NodeClaim", "spec": spec}))] == ["spec.taints[0].key"]
