"""Prices, offerings and sizes: how they are found, kept, and read back by the command line."""

import json
import os
import zlib
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.resources import MEMORY, Resources
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import Family
from rabbet.cloud.aws.instance_types import refresh
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state, saved_types
from rabbet.cloud.aws.pricing.price_file import PriceFileError
from rabbet.cloud.aws.provider import AwsProvider
from rabbet.cloud.aws.read_only import Account
from rabbet.cloud.provider import CloudError
from tests.builders import NOW, resources
from tests.cloud.aws.fixtures import A, node_class, ready, request, settings, types_of, unavailable

HEADER = "region,instance_type,on_demand_usd_per_hour\n"


def price(provider, capacity_type="on-demand"):
    return types_of(provider)["m5.large"].offering(A, capacity_type).price


def test_prices_and_offerings_are_the_region_s_own(provider, ec2):
    (spot,) = ec2.describe_spot_price_history(
        InstanceTypes=["m5.large"], AvailabilityZone=A, StartTime=datetime(2100, 1, 1, tzinfo=UTC)
    )["SpotPriceHistory"][:1]
    assert (provider.price_source(), price(provider, "spot")) == ("live", float(spot["SpotPrice"]))
    zones = {name: {offering.zone for offering in each.offerings} for name, each in types_of(provider).items()}
    assert "m5.metal" in zones
    assert {len(each) for each in zones.values()} == {1, 2, 3, 4}
    assert len(zones) < len(bundled_hardware())


def test_a_failed_refresh_keeps_the_last_good_prices(aws, region_state, fault, clock):
    provider = AwsProvider(settings(disable_dry_run=True), clock)
    provider.restore(region_state)
    provider.resolve(node_class())
    before = provider.instance_types(node_class(), Kubelet())
    fault("server-error")
    clock.advance(13 * 3600)
    provider.maintain()
    clock.advance(61)
    provider.maintain()
    provider.maintain()
    assert len(aws.control.calls("GetProducts")) == 1
    assert provider.instance_types(node_class(), Kubelet()) is before
    assert (provider.price_source(), provider.dump_state()) == ("live", region_state)


@pytest.fixture
def overdue(aws, region_state, clock):
    """A provider whose offerings and prices are all due, and whose stored price for m5.large is wrong."""
    stored = json.loads(region_state)
    stored["survey"]["prices"]["onDemand"]["m5.large"] = 7
    provider = AwsProvider(settings(disable_dry_run=True), clock)
    provider.restore(json.dumps(stored).encode())
    provider.resolve(node_class())
    clock.advance(13 * 3600)
    return provider


def test_a_refresh_reads_two_pages_a_minute_and_counts_only_once_it_is_whole(overdue, provider, aws, clock):
    start = clock()
    for _ in range(20 * 3):
        assert price(overdue) in (7, price(provider))
        overdue.maintain()
        clock.advance(20)
    listings = ("GetProducts", "DescribeSpotPriceHistory", "DescribeInstanceTypeOfferings")
    calls = [call for call in aws.control.calls(since=start) if call.action in listings]
    assert max(sum(first.at <= call.at < first.at + 60 for call in calls) for first in calls) == 2
    assert types_of(overdue) == types_of(provider)


def test_a_refresh_whose_page_token_has_expired_is_made_again_without_pauses(overdue, aws, fault, clock):
    for _ in range(20):
        if not aws.control.calls("GetProducts"):
            overdue.maintain()
            clock.advance(61)
    fault("server-error", action="GetProducts", code="ExpiredNextTokenException", times=1)
    overdue.maintain()
    assert price(overdue) == 7
    clock.advance(61)
    overdue.maintain()
    assert price(overdue) < 1


def test_without_the_pricing_api_the_file_serves_until_it_answers(aws, fault, clock, tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text(HEADER + "us-east-1,m5.large,7\n")
    fault("denied", action="GetProducts")
    provider = AwsProvider(settings(prices_file=str(path)), clock)
    assert ready(provider).is_true
    assert (provider.price_source(), list(types_of(provider)), price(provider)) == ("file", ["m5.large"], 7)
    assert not provider.lists_every_type(())

    for moment, text in enumerate([HEADER + "us-east-1,m5.large,8\n", "half written"]):
        path.write_text(text)
        os.utime(path, (moment, moment))
        provider.maintain()
        assert price(provider) == 8

    aws.control.clear()
    clock.advance(61)
    provider.maintain()
    assert (provider.price_source(), price(provider) < 1) == ("live", True)


def test_an_isolated_vpc_never_calls_the_pricing_api(new_provider, aws, clock):
    provider = new_provider(isolated_vpc=True)
    provider.maintain()
    provider.resolve(node_class())
    assert (provider.price_source(), price(provider), aws.control.calls("GetProducts")) == ("estimate", 0.096, [])


def test_a_bad_price_file_is_refused_at_the_start(tmp_path):
    with pytest.raises(PriceFileError, match=r"missing\.csv"):
        AwsProvider(settings(prices_file=str(tmp_path / "missing.csv")))


def test_a_class_is_not_ready_until_offerings_are_listed_and_newer_types_are_described(aws, fault, clock, monkeypatch):
    monkeypatch.setattr(
        refresh, "bundled_hardware", lambda: {n: s for n, s in bundled_hardware().items() if n != "m5.large"}
    )
    fault("server-error", action="DescribeInstanceTypeOfferings", times=1)
    fault("denied", action="DescribeSpotPriceHistory")
    provider = AwsProvider(settings(isolated_vpc=True), clock)
    assert (ready(provider).status, types_of(provider)) == ("Unknown", {})
    clock.advance(3)
    provider.maintain()
    assert ready(provider).is_true
    assert read_cloud_state(provider.dump_state()).region_data.new_hardware == (bundled_hardware()["m5.large"],)


def test_types_are_the_very_same_tuple_until_something_changes(provider, clock):
    before = provider.instance_types(node_class(), Kubelet())
    large = types_of(provider)["m5.large"]
    clock.advance(61)
    provider.maintain()
    provider.resolve(node_class())
    provider.observe(node_class(), Kubelet(), "m5.large", large.capacity, large.allocatable)
    assert provider.instance_types(node_class(), Kubelet()) is before
    provider.avoid("c5.large", A, "spot", "SpotInterrupted")
    assert unavailable(provider) == {("c5.large", A, "spot"): "SpotInterrupted"}


def test_the_lowest_real_size_replaces_the_estimate_for_that_set_up_only(provider, clock):
    estimate = types_of(provider)["g5.xlarge"]
    for mebibytes in (13000, 12000, 14000):
        seen = resources(cpu="3920m", memory=f"{mebibytes}Mi", pods=58)
        provider.observe(node_class(), Kubelet(), "g5.xlarge", seen + resources(memory="1Gi"), seen)
    corrected = Resources({**estimate.allocatable, MEMORY: 12000 * 2**20})
    assert types_of(provider)["g5.xlarge"].allocatable == corrected
    assert types_of(provider, node_class(tags=(("a", "b"),)))["g5.xlarge"].allocatable == corrected
    assert types_of(provider, kubelet=Kubelet(max_pods=58))["g5.xlarge"].allocatable == estimate.allocatable

    clock.advance(61 * 86400)
    provider.maintain()
    assert types_of(provider)["g5.xlarge"] == estimate


def test_a_successor_and_the_command_line_see_what_the_leader_saw(provider, fault, aws, clock):
    fault("quota", limit=4)
    provider.launch(request(["m5.2xlarge"]))
    provider.observe(node_class(), Kubelet(), "m5.large", resources(memory="7Gi"), resources(memory="6Gi"))
    expected, saved = provider.instance_types(node_class(), Kubelet()), provider.dump_state()
    assert len(zlib.compress(saved)) < 100_000

    provider.observe(node_class(), Kubelet(), "m5.large", resources(memory="7Gi"), resources(memory="6Gi"))
    assert provider.dump_state() == saved

    successor = AwsProvider(settings(disable_dry_run=True), clock)
    successor.restore(saved)
    status = successor.resolve(node_class()).fields
    assert successor.instance_types(node_class(), Kubelet()) == expected
    assert aws.control.calls("GetProducts") == []
    now = datetime.fromtimestamp(clock(), UTC)
    assert saved_types(read_cloud_state(saved), node_class().spec, Kubelet(), status, now, "elsewhere") == expected


@pytest.mark.parametrize("stored", [b"", b"{", b"[]", b'{"v":2,"survey":{"region":"r"}}', b"[" * 100_000], ids=len)
def test_unreadable_state_falls_back_to_the_estimate(stored):
    provider = AwsProvider(settings())
    provider.restore(stored)
    assert (provider.price_source(), read_cloud_state(stored)) == ("estimate", None)


def test_the_command_line_assumes_what_it_has_not_been_told():
    types = saved_types(None, node_class().spec, Kubelet(), {"subnets": "odd"}, NOW, "eu-west-1")
    assert {offering.zone for offering in types[0].offerings} == {"eu-west-1a", "eu-west-1b", "eu-west-1c"}


def test_the_account_is_read_and_probed_without_changing_it(provider, aws, fault, clock):
    of = node_class(role="demo-node")
    provider.launch(request(of=of))
    start, account = clock(), Account(cluster_name="demo", kubernetes_version="1.34")

    assert {each.name for each in account.live_types(of.spec, Kubelet())} == types_of(provider, of).keys()
    assert (account.region, account.prices().source, account.prices().note) == ("ap-northeast-2", "live", "")
    assert {each.verdict for each in account.permissions([of], "demo")} == {"allowed"}
    fault("denied", action="RunInstances")
    fault("denied", action="DescribeInstances")
    assert {each.action: each.verdict for each in account.permissions([of]) if each.verdict != "allowed"} == {
        "ec2:RunInstances": "denied",
        "ec2:DescribeInstances": "denied",
        "ec2:TerminateInstances": "unknown",
    }
    actions = {call.action for call in aws.control.calls(since=start)}
    assert [a for a in actions if not a.startswith(("Describe", "Get", "List")) and not a.endswith("DryRun")] == []


def test_missing_credentials_are_named_and_picked_up_once_they_exist(aws, new_provider, monkeypatch):
    provider = new_provider(own_clients=True)
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        with pytest.raises(CloudError, match=r"NoCredentials.*IRSA"):
            provider.instances()
    assert provider.instances() == []


@pytest.mark.parametrize("has_new_leader", [False, True])
def test_types_that_could_not_be_described_are_asked_for_again_soon(aws, fault, clock, monkeypatch, has_new_leader):
    monkeypatch.setattr(
        refresh, "bundled_hardware", lambda: {n: s for n, s in bundled_hardware().items() if n != "m5.large"}
    )
    fault("server-error", action="DescribeInstanceTypes", times=1)
    fault("denied", action="DescribeSpotPriceHistory")
    provider = AwsProvider(settings(isolated_vpc=True, disable_dry_run=True), clock)
    assert ready(provider).is_true
    stored = provider.dump_state()
    assert read_cloud_state(stored).region_data.new_hardware == ()
    if has_new_leader:
        provider = AwsProvider(settings(isolated_vpc=True, disable_dry_run=True), clock)
        provider.restore(stored)
    clock.advance(61)
    provider.maintain()
    assert read_cloud_state(provider.dump_state()).region_data.new_hardware == (bundled_hardware()["m5.large"],)
    assert len(aws.control.calls("DescribeInstanceTypes")) == 2


def test_a_type_that_a_price_listing_omits_keeps_its_earlier_price(overdue, clock, monkeypatch):
    spot = price(overdue, "spot")
    entry = SimpleNamespace(instance_type="c5.large", availability_zone=A, spot_price="4", timestamp=0)
    monkeypatch.setattr(refresh, "on_demand_pages", lambda *_: [[("c5.large", 9.0)]])
    monkeypatch.setattr(refresh.Ec2, "spot_price_pages", lambda *_: [[entry]])
    for _ in range(10):
        overdue.maintain()
        clock.advance(61)
    listed = types_of(overdue)["c5.large"]
    assert (listed.offering(A, "on-demand").price, listed.offering(A, "spot").price) == (9, 4)
    assert (price(overdue), price(overdue, "spot")) == (7, spot)


def test_a_class_with_a_misspelt_setting_stays_ready_and_names_it_until_it_is_corrected(provider):
    def validation(key, generation):
        own = f"[settings.kubernetes]\n{key} = 30\n"
        found = provider.resolve(node_class(family=Family.BOTTLEROCKET, generation=generation, user_data=own))
        return next(each for each in found.conditions if each.type == "ValidationSucceeded")

    warned, corrected = validation("kube-api-qsp", 2), validation("kube-api-qps", 3)
    assert (warned.is_true, warned.reason) == (True, "UserDataWarning")
    assert "settings.kubernetes.kube-api-qsp" in warned.message
    assert (corrected.is_true, corrected.message) == (True, "")
