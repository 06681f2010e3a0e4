"""LimitRanges: the requests and limits that admission gives to containers that have none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rabbet.api.quantity import parse_quantity
from rabbet.files.by_kind import Manifest


class LimitRanges:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._items: dict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for each in manifests:
            # Within one LimitRange the last default wins. Between several, Kubernetes promises no order.
            items = (item for item in reversed(each.spec.get("limits", [])) if item["type"] == "Container")
            self._items[each.namespace] += ((each.name, item) for item in items)

    def apply(self, namespace: str, spec: dict[str, Any]) -> str | None:
        """Adds the defaults to a pod's spec, in place. Returns why admission would refuse the pod, if it would."""
        items, refusals = self._items.get(namespace), list[str]()
        for container in (*spec["containers"], *spec.get("initContainers", ())) if items else ():
            own = container.get("resources", {})
            limits = own.get("limits", {})
            # The API server fills requests from the container's own limits before admission sees it.
            requests = limits | own.get("requests", {})
            for _, item in items or ():
                default_limits = item.get("max", {}) | item.get("default", {})
                limits = default_limits | limits
                requests = item.get("min", {}) | default_limits | item.get("defaultRequest", {}) | requests
            container["resources"] = {"requests": requests, "limits": limits}
            for name, item in items or ():
                whose = f"under LimitRange {name}, container {container.get('name', '')}"
                refusals += (f"{whose} {each}" for each in _violations(item, requests, limits))
        return next(iter(refusals), None)


def _violations(item: dict[str, Any], requests: dict[str, Any], limits: dict[str, Any]) -> Iterator[str]:
    for name, asked in requests.items():
        if name in item.get("min", ()) and parse_quantity(asked) < parse_quantity(item["min"][name]):
            yield f"requests {asked} {name}, below the minimum of {item['min'][name]}"
    for name, limit in limits.items():
        most, asked = parse_quantity(limit), parse_quantity(requests[name])
        if asked > most:
            yield f"requests {requests[name]} {name}, above the default limit of {limit}"
        if name in item.get("max", ()) and most > parse_quantity(item["max"][name]):
            yield f"has a limit of {limit} {name}, above the maximum of {item['max'][name]}"
        if (ratio := item.get("maxLimitRequestRatio", {}).get(name)) and most > asked * parse_quantity(ratio):
            yield f"has a limit of {limit} {name}, more than {ratio} times its request"
