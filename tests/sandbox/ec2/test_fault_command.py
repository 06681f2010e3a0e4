import json

import pytest
import typer
from typer.testing import CliRunner

from rabbet.cli.sandbox.faults import fault
from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.ec2.faults import KINDS


@pytest.fixture
def run(account, tmp_path):
    (tmp_path / "env").write_text(f"export PATH='/a b':\"$PATH\"\nexport AWS_ENDPOINT_URL={account.aws.url}\n")
    app = typer.Typer()
    app.command()(fault)
    return lambda *words: CliRunner().invoke(app, ["--dir", str(tmp_path), *words])


def test_fault_is_set_listed_and_cleared(account, run):
    assert run("no-capacity", "--instance-type", "m5.*").exit_code == 0
    assert account.fleet() == ({}, ["InsufficientInstanceCapacity"])
    (listed,) = json.loads(run("list", "-o", "json").stdout)
    assert listed["fault"] == {"kind": "no-capacity", "instanceType": "m5.*"}
    assert run("clear", str(listed["id"])).stdout == "Faults cleared: 1\n"
    assert account.fleet() == ({"m5.large": 1}, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["meteor"], "choose from no-capacity"),
        (["quota", "--zone", "a"], "quota has no zone"),
        (["throttle", "--times", "0"], "times must be between 1"),
        (["late-gpu", "--seconds", "nan"], "seconds must be between"),
        (["no-capacity", "--capacity-type", "xspot"], "on-demand, spot"),
        (["not-ready", "--node", "absent"], "no running instance"),
        (["no-capacity", "--zone", "us-east-1a"], "no zone matches"),
        (["no-capacity", "--instance-type", "m5"], "no offered instance type"),
        (["denied", "--action", "CreateFlet"], "no API action"),
        (["fleet-error"], "needs a code"),
        (["clear", "meteor"], "no fault 'meteor'"),
        (["list", "--zone", "a"], "takes no --zone"),
    ],
)
def test_mistake_is_named_and_sets_nothing(account, run, words, message):
    result = run(*words)
    assert (result.exit_code, account.control.faults()) == (2, [])
    assert message in result.stderr


def test_folder_without_a_sandbox_is_named(run, tmp_path):
    (tmp_path / "env").unlink()
    assert "there is no sandbox in" in run("list").stderr


def test_manual_lists_every_fault():
    manual = (DEPLOY.parent / "docs/reference/sandbox-faults.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []
