"""Commitments in the files of `rabbet plan` and `rabbet validate`."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.schema.optional_kinds.commitment import read_commitment
from testkit.driver import deployment
from testkit.manifests import commitment, node_pool

POOL = node_pool(types=["m5.large", "r5.large"])


def run(command, *manifests, options=()):
    return CliRunner().invoke(
        app, [command, "-f", "-", *options], yaml.safe_dump_all(manifests), catch_exceptions=False
    )


def test_a_plan_says_how_much_of_each_is_used_and_why_one_is_not():
    declared = (
        commitment("memory", family="r5", amount="10"),
        commitment("old", family="m5", endDate="2020-01-01"),
        commitment("stray", family="c7g"),
    )
    manifests = (POOL, deployment("web", 2, cpu="1500m"), *declared)
    report = json.loads(run("plan", *manifests, options=["-o", "json"]).stdout)
    assert [node["instanceType"] for node in report["nodes"]] == ["r5.large"] * 2
    assert report["prepaidPerHour"] == report["costPerHour"]
    assert [(each["name"], each["usedPerHour"], each["reason"]) for each in report["commitments"]] == [
        ("memory", pytest.approx(report["costPerHour"] / 2), None),
        ("old", 0, "Ended"),
        ("stray", 0, "NoNodePool"),
    ]
    shown = run("plan", *manifests).stdout
    assert "Commitment stray is not used: no NodePool can launch c7g on demand." in shown
    assert "Gap to the lower bound: 0.0%. No plan can add less than $0.0044 an hour with extras." in shown


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"rate": "0"}, "rate"),
        ({"rate": "0.001"}, "rate"),
        ({"rate": "72"}, "rate"),
        ({"amount": "-1"}, "amount"),
        ({"amount": 2.5}, "amount"),
        ({"family": "m5.large"}, "family"),
        ({"family": "m5", "instanceType": "m5.large"}, "instanceType"),
        ({"zone": "us-east-1a"}, "zone"),
        ({"endDate": "2030-02-30"}, "endDate"),
        ({"ends": "2030-01-01"}, "ends"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, field):
    (problem,) = read_commitment(commitment(**fields)).problems
    assert problem.field == f"spec.{field}"


def test_validate_warns_of_a_family_that_does_not_exist():
    result = run("validate", commitment(family="m6ix"), commitment("good", instanceType="m6i.large", zone="us-east-1a"))
    assert "2 objects checked: 0 errors, 1 warning" in result.stdout
    assert "m6ix" in result.stdout
