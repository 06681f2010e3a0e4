"""What `rabbet plan` plans from: the cluster in the files, and the instance types that it could launch."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rabbet.api.core.pod_constraints import Spread
from rabbet.api.karpenter.nodeoverlay import priced_by_name
from rabbet.cli.output import give_up, silence_logs
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.cloud.aws.instance_types.offline import default_zones, offline_types
from rabbet.cloud.aws.pricing.price_file import PriceFileError, read_prices
from rabbet.cloud.aws.pricing.prices import ESTIMATE, Prices
from rabbet.cloud.provider import CloudError
from rabbet.files.cluster.build import FileCluster, read_cluster
from rabbet.files.documents import read_documents
from rabbet.files.errors import InputError
from rabbet.reports.plan import PlanInputs
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness
from rabbet.state.objects import Objects, by_key
from rabbet.state.zones import FALLBACK_REGION, REGION, assumed_zone_ids, has_zone_ids, named_region, named_zones


def read_files(
    paths: Sequence[str], namespace: str, *, at_peak: bool = False, default_spreads: Sequence[Spread] = ()
) -> FileCluster:
    try:
        reading = read_documents(paths, os.environ)
        if not reading.documents:
            give_up(f"there is no Kubernetes object in {', '.join('stdin' if each == '-' else each for each in paths)}")
        cluster = read_cluster(
            AwsCloud(), reading.documents, namespace, at_peak=at_peak, default_spreads=default_spreads
        )
    except InputError as error:
        give_up(str(error))
    return replace(cluster, notes=reading.notes + cluster.notes)


def _price_file(path: Path, region: str) -> Prices:
    try:
        return read_prices(path, region)
    except PriceFileError as error:
        give_up(str(error))


def read_plan_inputs(objects: Objects, region: str | None, prices_path: Path | None, live: bool) -> PlanInputs:
    if region is not None and not REGION.fullmatch(region):
        give_up(f"--region {region!r} is not an AWS region; write one such as eu-west-1")
    named = named_region(objects)
    chosen = region or named or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    notes = [f"the manifests name zones in {named}, not in {region}"] if region and named not in (None, region) else []
    if live:
        return _live_inputs(objects, chosen, prices_path, notes)
    chosen = chosen or FALLBACK_REGION
    prices = _price_file(prices_path, chosen) if prices_path else ESTIMATE
    zones = assumed_zone_ids(objects, chosen, {*default_zones(chosen), *named_zones(objects)})
    if has_zone_ids(objects):
        pairs = ", ".join(f"{zone} is {zone_id}" for zone, zone_id in sorted(zones.items()))
        notes.append(f"zone ids differ between accounts; this plan assumes that {pairs}. --live reads yours")
    unpriced = priced_by_name(each.value for each in objects.overlays)
    if any(each.value and as_ec2(each.value).spec.capacity_reservation_terms for each in objects.classes):
        notes.append("this plan uses no capacity reservation, since only AWS can list them; --live does")
    return PlanInputs(
        chosen,
        lambda node_class, kubelet: offline_types(as_ec2(node_class).spec, kubelet, chosen, zones, prices, unpriced),
        prices.source,
        (*notes, *filter(None, [prices.note])),
    )


def _live_inputs(objects: Objects, region: str | None, prices_path: Path | None, notes: list[str]) -> PlanInputs:
    from rabbet.cloud.aws.read_only import Account

    silence_logs()
    classes, types, doing = by_key(objects.classes), {}, "cannot read the region's offerings"
    try:
        account = Account(region, str(prices_path or ""))
        prices = account.prices()
        for pool in objects.pools:
            if isinstance(usable := nodepool_readiness(pool, classes), ReadyNodePool):
                doing = f"EC2NodeClass {usable.node_class.name}"
                types[usable.node_class.name, usable.kubelet] = account.live_types(
                    as_ec2(usable.node_class).spec,
                    usable.kubelet,
                    priced_by_name(each.value for each in objects.overlays),
                )
    except PriceFileError as error:
        give_up(str(error))
    except CloudError as error:
        give_up(f"--live: {doing}: {error}")
    told = (*notes, *filter(None, [prices.note]))
    return PlanInputs(account.region, lambda node_class, kubelet: types[node_class.name, kubelet], prices.source, told)
