import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from rabbet.cli.commands.cost import print_csv, show_cost
from rabbet.cli.commands.status import show_status
from rabbet.cli.main import app
from rabbet.reports.cost.groups import break_down
from rabbet.reports.status import make_status
from rabbet.scheduling.cost_shares import pod_shares
from rabbet.scheduling.snapshot import StateNode
from tests.builders import pod, resources
from tests.reports.cost.clusters import GPU, company, machine_of
from tests.reports.views import machine, view


def bill_of(cluster, by="namespace"):
    return break_down(cluster.snapshot, by, cluster.price_of)


def costs(bill):
    return {each.name: round(each.cost_per_hour, 4) for each in bill.with_idle}


def test_pods_pay_by_their_largest_request_and_an_empty_node_is_idle():
    pods = [
        pod(namespace="shop", cpu="4", labels={"team": "red"}, nodeName="a"),
        pod(namespace="data", memory="8Gi", nodeName="a"),
        pod(namespace="free", nodeName="a"),
        pod(namespace="elsewhere", cpu="1", nodeName="stranger"),
    ]
    machines = [machine("a"), machine("b", "m5.large"), (machine("stranger")[0], None)]
    cluster = view(pods, machines, namespaces={"data": {"team": "blue"}, "shop": {"team": "green"}})
    bill = bill_of(cluster)
    assert costs(bill) == {"shop": 0.1333, "data": 0.0667, "free": 0, "(idle)": 0.3}
    assert (bill.cost_per_hour, bill.left_out) == (0.5, "Not counted: 1 node of no NodePool.")
    assert costs(bill_of(cluster, "label=team")) == {"red": 0.1333, "blue": 0.0667, "(none)": 0, "(idle)": 0.3}
    assert costs(bill_of(cluster, "nodepool")) == {"default": 0.2, "(idle)": 0.3}


def test_a_nodeclaim_costs_nothing_until_it_has_an_instance():
    booting, waiting = machine("booting", "m5.large", ["Launched"])[1], machine("waiting", conditions=())[1]
    del waiting["status"]["providerID"]
    cluster = view([], [machine("a"), (None, booting), (None, waiting)])
    bill, status = bill_of(cluster), make_status(cluster, saving=...)
    assert (bill.cost_per_hour, bill.nodes, bill.left_out) == (0.5, 2, "")
    assert (status.cost_per_hour, status.idle_per_hour, status.pools[0].starting) == (0.5, 0.5, 2)


@pytest.mark.parametrize("by", ["namespace", "workload", "nodepool", "label=app"])
def test_groups_and_idle_add_up_to_what_status_says(by):
    cluster = company(12)
    bill, status = bill_of(cluster, by), make_status(cluster, saving=...)
    assert sum(each.cost_per_hour for each in bill.with_idle) == pytest.approx(bill.cost_per_hour, abs=1e-9)
    assert sum(each.extras_per_hour for each in bill.with_idle) == pytest.approx(bill.extras_per_hour, abs=1e-9)
    assert (bill.cost_per_hour, bill.idle_per_hour) == pytest.approx(
        (status.cost_per_hour, status.idle_per_hour), abs=1e-5
    )


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 20), st.integers(0, 1)), max_size=6))
def test_shares_never_exceed_the_node_and_a_larger_pod_never_pays_less(sizes):
    pods = tuple(pod(cpu=cpu, memory=memory, requests={GPU: gpus}) for cpu, memory, gpus in sizes)
    shares = pod_shares(StateNode("a", {}, resources(cpu=8, memory=32, **{GPU: 2}), pods=pods))
    assert 0 <= sum(shares) <= 1 + 1e-9
    for one, paid in zip(pods, shares, strict=True):
        smaller = (one.constraints.requests.fits_in(other.constraints.requests) for other in pods)
        assert all(paid <= share + 1e-9 for share, is_smaller in zip(shares, smaller, strict=True) if is_smaller)


def test_a_gpu_column_appears_in_cost_and_status_only_where_there_are_gpus(capsys):
    def shown(cluster):
        show_cost(bill_of(cluster), None, cluster)
        show_status(make_status(cluster), cluster)
        return capsys.readouterr().out

    cluster = view([pod(requests={GPU: 1}, nodeName="a")], [machine_of("a", "default", "m5.2xlarge", **{GPU: "4"})])
    assert (costs(bill_of(cluster)), bill_of(cluster).idle_gpus) == ({"default": 0.1, "(idle)": 0.3}, 3)
    text = shown(cluster)
    assert (text.count("GPUS"), "1 of 4" in text) == (2, True)
    assert "GPUS" not in shown(view([], [machine("a")]))


def test_csv_sums_to_the_total_and_holds_no_formula(capsys):
    teams = ['=HYPERLINK("x","y")', "+1", "-1", "@SUM(A1)", " =1", "\t=1", 'a,"b"\nc']
    print_csv(bill_of(view([pod(cpu="1", labels={"t": t}, nodeName="a") for t in teams], [machine("a")]), "label=t"))
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert {row["name"] for row in rows} == {*(f"'{team}" for team in teams[:-1]), teams[-1], "(idle)"}
    assert sum(float(row["costPerHour"]) for row in rows) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        *((["cost", "--by", by], "use namespace, workload") for by in ("team", "label", "label=a b", "namespace=x")),
        (["report", "--out", "no/such/report.html"], "a folder that exists"),
        (["report", "--out", "."], "a folder that exists"),
    ],
)
def test_bad_options_are_refused_before_the_cluster_is_asked(arguments, says):
    result = CliRunner().invoke(app, [*arguments, "--kubeconfig", "none"], catch_exceptions=False)
    assert (result.exit_code, says in result.stderr) == (2, True)
