import json

import pytest

from rabbet.admission.files import review_documents
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.documents import read_text
from testkit.bad_manifests import BAD
from testkit.good_manifests import GOOD
from testkit.manifest_builders import BUDGETS, GONE, INSTANCE, REQUIREMENTS, node_class, old_pool, pool, requirement


def verdict_on(manifest):
    beside = [node_class()] if manifest["kind"] == "NodePool" else []
    return next(review_documents(AwsCloud(), read_text(json.dumps([manifest, *beside])).documents)).verdict


def test_the_table_is_large_and_has_no_repeats():
    assert len({case.id for case in GOOD + BAD}) == len(GOOD + BAD) >= 100


@pytest.mark.parametrize("case", GOOD, ids=lambda case: case.id)
def test_good_manifest_passes_with_only_its_own_warning(case):
    verdict = verdict_on(case.manifest)
    assert verdict.problems == ()
    assert [case.says in str(warning) for warning in verdict.warnings] == ([True] if case.says else [])


@pytest.mark.parametrize("case", BAD, ids=lambda case: case.id)
def test_one_mistake_gives_one_error_with_its_field_and_fix(case):
    problems = verdict_on(case.manifest).problems
    assert [problem.field for problem in problems] == [case.field]
    assert case.says in problems[0].explanation
    assert "; " in problems[0].explanation


def test_mistakes_of_shape_and_of_meaning_come_at_once():
    wrong = [requirement(INSTANCE + "cpu", "In", 4), requirement("kubernetes.io/arch", "In", "arm"), {"key": "a"}]
    budgets = [{"nodes": 1}, {"schedule": "61 * * * *", "duration": "1h"}]
    verdict = verdict_on(pool({REQUIREMENTS: wrong, BUDGETS: budgets, "spec.wieght": 1}))
    assert {problem.field for problem in verdict.problems} == {
        f"{REQUIREMENTS}[0].values[0]",
        f"{REQUIREMENTS}[1].values[0]",
        f"{REQUIREMENTS}[2].operator",
        f"{BUDGETS}[0].nodes",
        f"{BUDGETS}[1].schedule",
        "spec.wieght",
    }


def test_user_data_is_checked_along_with_other_mistakes():
    verdict = verdict_on(node_class({"spec.role": GONE, "spec.userData": "#" * 20000}))
    assert [problem.field for problem in verdict.problems] == ["spec.role", "spec.userData"]


def test_misspelt_required_field_is_not_also_reported_missing():
    verdict = verdict_on(pool({REQUIREMENTS: GONE, "spec.template.spec.requirments": []}))
    assert [problem.fix for problem in verdict.problems] == ["did you mean `requirements`?"]


def test_export_of_an_old_pool_through_v1_is_valid():
    assert verdict_on(old_pool({"apiVersion": "karpenter.sh/v1", "metadata.uid": "1"})).is_allowed


@pytest.mark.parametrize(
    ("budgets", "is_for_ever"),
    [
        ([("0 0 * * *", "23h59m")], False),
        ([("*/10 * * * *", "10m")], True),
        ([("0 12 * * sat", "168h")], True),
        ([("0 0 * * mon-fri", "24h"), ("0 0 * * sat", "48h")], True),
        ([("0 0 * * mon-fri", "24h"), ("0 0 * * sat", "47h")], False),
        ([("0 0 1 * *", "24h")], False),
    ],
)
def test_windows_that_leave_no_gap_block_for_ever(budgets, is_for_ever):
    written = [{"nodes": "0", "schedule": schedule, "duration": duration} for schedule, duration in budgets]
    assert bool(verdict_on(pool({BUDGETS: written})).warnings) == is_for_ever


@pytest.mark.parametrize(
    ("api_version", "kind", "says"),
    [
        ("karpenter.sh/v1alpha5", "Provisioner", "rewrite it as a NodePool"),
        ("karpenter.sh/v1alpha1", "Nodeoverlay", "did you mean `NodeOverlay`"),
        ("karpenter.sh/v1", "Nodepool", "did you mean `NodePool`"),
        ("karpenter.sh/v2", "NodePool", "karpenter.sh/v1 or karpenter.sh/v1beta1"),
        ("karpentr.sh/v1", "NodePool", "karpenter.sh/v1 or karpenter.sh/v1beta1"),
        ("karpenter.k8s.aws/v1", "NodePool", "karpenter.sh/v1 or karpenter.sh/v1beta1"),
        (None, "NodePool", "add apiVersion"),
    ],
)
def test_wrong_kind_or_version_is_not_passed_over(api_version, kind, says):
    [problem] = verdict_on(pool({"apiVersion": api_version, "kind": kind})).problems
    assert says in str(problem)


def test_another_projects_node_pool_is_left_alone():
    text = json.dumps(pool({"apiVersion": "hypershift.openshift.io/v1beta1"}))
    assert list(review_documents(AwsCloud(), read_text(text).documents)) == []


def test_hand_written_claim_is_checked():
    spec = pool()["spec"]["template"]["spec"] | {"requirements": [requirement("karpenter.sh/nodepool", "In")]}
    [problem] = verdict_on(pool({"kind": "NodeClaim", "spec": spec})).problems
    assert problem.field == "spec.requirements[0].values"


def test_a_custom_class_with_a_windows_alias_suits_a_windows_pool():
    windows = pool({REQUIREMENTS: [requirement("kubernetes.io/os", "In", "windows")]})
    custom = node_class({"spec.amiFamily": "Custom", "spec.amiSelectorTerms": [{"alias": "windows2022@latest"}]})
    verdict = next(review_documents(AwsCloud(), read_text(json.dumps([windows, custom])).documents)).verdict
    assert (verdict.problems, verdict.warnings) == ((), ())
