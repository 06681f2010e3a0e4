import re
from dataclasses import fields
from datetime import timedelta

import pytest

from provisioner.settings import ProvisionerSettings
from rabbet.program.feature_gates import NODE_REPAIR, SPOT_TO_SPOT
from rabbet.program.settings import load_settings


def load(*arguments, **environment):
    return load_settings(ProvisionerSettings, "rabbet-provisioner", arguments, {"CLUSTER_NAME": "demo", **environment})


def test_the_flag_wins_over_the_variable_and_an_empty_variable_is_unset():
    settings = load("--batch-idle-duration", "250ms", "--steering", BATCH_IDLE_DURATION="9s", NODE_FEE="")
    assert (settings.batch_idle_duration, settings.steering, settings.node_fee) == (
        timedelta(seconds=0.25),
        True,
        0.003,
    )


def test_the_gates_that_karpenters_chart_passes_are_accepted():
    settings = load(
        FEATURE_GATES="ReservedCapacity=true, SpotToSpotConsolidation=True,NodeRepair=false,NodeOverlay=false"
    )
    assert (settings.is_enabled(SPOT_TO_SPOT), settings.is_enabled(NODE_REPAIR)) == (True, False)


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("CLUSTER_NAME", "", "name of the cluster"),
        ("BATCH_MAX_DURATION", "10", "as in 30s"),
        ("METRICS_PORT", "http", "whole number"),
        ("METRICS_PORT", "70000", "65535"),
        ("NODE_FEE", "nan", "0 or more"),
        ("STEERING", "maybe", "true, false"),
        ("PREFERENCE_POLICY", "Strict", "Respect, Ignore"),
        ("VM_MEMORY_OVERHEAD_PERCENT", "7.5", "0.075"),
        ("FEATURE_GATES", "NodeOverlay", "NodeOverlay=true"),
        ("FEATURE_GATES", "NodeRepiar=true", "NodeRepair"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(name, value, fix, capsys):
    with pytest.raises(SystemExit) as stopped:
        load(**{name: value})
    error = capsys.readouterr().err
    assert stopped.value.code == 2
    assert name in error
    assert fix in error


@pytest.mark.parametrize(
    ("arguments", "steering"),
    [
        (["--steering", "--node-fee", "0"], True),
        (["--steering", "False"], False),
        (["--steering=true"], True),
        (["--steering="], False),
    ],
)
def test_a_switch_stands_alone_or_takes_a_value(arguments, steering):
    assert load(*arguments, STEERING=str(not steering)).steering is steering


@pytest.mark.parametrize("arguments", [["--steer"], ["--cluster-name", "--steering"], ["--node-fee", "-1"], ["stray"]])
def test_a_wrong_flag_is_named_in_one_line(arguments, capsys):
    with pytest.raises(SystemExit) as stopped:
        load(*arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2
    assert arguments[0] in line


def test_help_names_every_variable(capsys):
    with pytest.raises(SystemExit) as stopped:
        load("--help", METRICS_PORT="http")
    named = re.findall(r"\[\$(\w+);", "".join(capsys.readouterr().out.split()))
    assert stopped.value.code == 0
    assert named == [field.name.upper() for field in fields(ProvisionerSettings)]
