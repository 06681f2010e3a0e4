"""The checks that a kubelet makes before it runs a pod. The API server makes none of them when a pod is bound."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rabbet.api.quantity import scaled
from rabbet.sandbox.kubelet.objects import Expression, Node, Pod, Port, Taint, Term, Toleration

_ANY_ADDRESS = ("", "0.0.0.0")


class Refusal(NamedTuple):
    reason: str
    message: str


class Demand(NamedTuple):
    """What a pod needs of its node. CPU is in thousandths."""

    amounts: Counter[str]
    ports: tuple[Port, ...]


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: scaled(text, 1000 if name == "cpu" else 1) for name, text in quantities.items()})


def demand(pod: Pod) -> Demand:
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += _amounts(container.resources.requests)
        else:
            peak |= sidecars + _amounts(container.resources.requests)
    amounts = sum((_amounts(container.resources.requests) for container in pod.spec.containers), sidecars) | peak
    for name, amount in _amounts(pod.spec.resources.requests).items():
        amounts[name] = amount
    lasting = (*pod.spec.containers, *(c for c in pod.spec.init_containers if c.restart_policy == "Always"))
    ports = tuple(port for container in lasting for port in container.ports if port.host_port)
    return Demand(amounts + _amounts(pod.spec.overhead) + Counter(pods=1), ports)


def refusal(pod: Pod, node: Node, others: Iterable[Demand]) -> Refusal | None:
    wanted, others = demand(pod), list(others)
    allocatable = _amounts(node.status.allocatable)
    if pod.spec.os.name not in ("", node.meta.labels.get("kubernetes.io/os")):
        return Refusal("PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS")
    for name, amount in wanted.amounts.items():
        used = sum(other.amounts[name] for other in others)
        if used + amount > allocatable[name]:
            figures = f"requested: {amount}, used: {used}, capacity: {allocatable[name]}"
            return Refusal(f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}")
    if not _selects(pod, node):
        return Refusal("NodeAffinity", "Predicate NodeAffinity failed")
    if any(_clash(port, taken) for port in wanted.ports for other in others for taken in other.ports):
        return Refusal("NodePorts", "Predicate NodePorts failed")
    for taint in node.spec.taints:
        if taint.effect == "NoExecute" and not any(_tolerates(each, taint) for each in pod.spec.tolerations):
            return Refusal("TaintToleration", f"Predicate TaintToleration failed: untolerated taint {taint.key}")
    return None


def _clash(one: Port, other: Port) -> bool:
    same_address = one.host_ip == other.host_ip or one.host_ip in _ANY_ADDRESS or other.host_ip in _ANY_ADDRESS
    return same_address and (one.host_port, one.protocol) == (other.host_port, other.protocol)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def _selects(pod: Pod, node: Node) -> bool:
    required = pod.spec.affinity.node_affinity.required
    return pod.spec.node_selector.items() <= dict(node.meta.labels).items() and (
        required is None or any(_term_holds(term, node) for term in required.node_selector_terms)
    )


def _term_holds(term: Term, node: Node) -> bool:
    results = [_holds(expression, node.meta.labels.get(expression.key)) for expression in term.match_expressions]
    results += [_holds(expression, node.meta.name) for expression in term.match_fields]
    return bool(results) and all(results)


def _holds(expression: Expression, value: str | None) -> bool:
    match expression.operator:
        case "In" | "NotIn":
            return (value in expression.values) == (expression.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (expression.operator == "Exists")
    try:
        difference = int(value or "") - int(expression.values[0])
    except ValueError:
        return False
    return difference > 0 if expression.operator == "Gt" else difference < 0
