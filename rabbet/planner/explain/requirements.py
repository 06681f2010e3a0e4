"""Refusals for a requirement of the pod that a NodePool cannot meet: taints, node affinity, volumes and host ports."""

from collections.abc import Iterable
from dataclasses import dataclass

from rabbet.api import names
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirement
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import first_untolerated
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.eligibility import Eligibility, required_keys
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.offerings.table import NEW_NODE, OfferingTable
from rabbet.scheduling.refusal import Refusal


@dataclass(frozen=True)
class UnmetRequirement:
    """A pod group and a NodePool that cannot meet one of its requirements."""

    table: OfferingTable
    eligibility: Eligibility
    pod_group: PodGroup
    pool: NodePool
    offerings: Mask
    """The NodePool's offerings that meet the earlier requirements."""

    def refusal(self, code: str) -> Refusal:
        """`code` is the stage of `Eligibility.stages` that left no offering."""
        name, constraints = self.pool.name, self.pod_group.constraints
        match code:
            case "taint":
                taint = first_untolerated(self.pool.taints, constraints.tolerations)
                return self._refuse(
                    code, f"does not tolerate {taint} of NodePool {name}", f"add a toleration for {taint}"
                )
            case "node-affinity":
                return self._mismatch(code, "", constraints.node_terms)
            case "partial-gpu":
                message = f"the types that it accepts in NodePool {name} have only part of a GPU"
                family_label = next(
                    each.traits.family_label for each in self.table.pool_states if each.pool.name == name
                )
                hint = f"name one by {family_label} in the pod or the NodePool, or allow other types"
                return self._refuse("node-affinity", message, hint)
            case "os":
                return self._mismatch(code, "", [NodeTerm()], Requirement.one_of(names.OS, [constraints.os]))
            case "volume-topology":
                mount = next(
                    m for m in self.pod_group.mounts if not (self.offerings & self.table.matching(m.node_terms)).any()
                )
                return self._mismatch(code, "its volume ", mount.node_terms)
            case "topology-key":
                key = next(
                    k for k in required_keys(constraints) if not (self.offerings & self.eligibility.having(k)).any()
                )
                code = "spread" if any(spread.topology_key == key for spread in constraints.spreads) else "pod-affinity"
                message = f"has a topology constraint on {key}, a label that NodePool {name} does not set"
                return self._refuse(code, message, f"add {key} to the labels or requirements of NodePool {name}")
            case "host-port":
                port, owner = next(
                    (port, each.meta.key)
                    for each, runs in self.table.daemons
                    for port in constraints.host_ports
                    if (runs & self.offerings).any() and any(map(port.clashes_with, each.pod.constraints.host_ports))
                )
                message = (
                    f"needs host port {port.port}/{port.protocol}, which DaemonSet {owner} takes in NodePool {name}"
                )
                return self._refuse(code, message, "use another host port")
            case "daemon-anti-affinity":
                return self._refuse(
                    "pod-anti-affinity", f"anti-affinity keeps it from a DaemonSet that runs in NodePool {name}"
                )
        message = f"the anti-affinity of running pods keeps it out of every domain of NodePool {name}"
        return self._refuse("pod-anti-affinity", message, is_temporary=True)

    def _mismatch(self, code: str, who: str, terms: Iterable[NodeTerm], *extra: Requirement) -> Refusal:
        table, name, misses = self.table, self.pool.name, []
        for term in terms:
            offerings = self.offerings
            if not term.fields.matches({"metadata.name": NEW_NODE}):
                misses.append((0, next(iter(term.fields)), offerings))
            for met, requirement in enumerate((*term.labels, *extra)):
                if not (narrowed := offerings & table.meeting(requirement)).any():
                    misses.append((met, requirement, offerings))
                    break
                offerings = narrowed
        if not misses:
            return self._refuse(code, f"{who}has a node affinity that no node can match", "fix its nodeSelectorTerms")
        met, wanted, offerings = max(misses, key=lambda miss: miss[0])
        key = wanted.key
        if wanted.is_impossible:
            return self._refuse(code, f"{who}asks for values of {key} that exclude each other", "fix its node affinity")
        if key in (names.HOSTNAME, "metadata.name"):
            return self._refuse(code, f"{who}needs {wanted}: a new node from NodePool {name} would have another name")
        values = table.values(key, offerings)
        if met and (table.meeting(wanted) & self.offerings).any():
            has = f"NodePool {name} has that, but not with the other labels that it needs"
        else:
            has = f"NodePool {name} has {some_values(values)}" if values else f"NodePool {name} has no such label"
        hint = "give a NodePool that NodeClass" if key == names.NODE_CLASS else f"allow {wanted} in NodePool {name}"
        return self._refuse(code, f"{who}needs {wanted}; {has}", hint)

    def _refuse(self, code: str, message: str, hint: str = "", is_temporary: bool = False) -> Refusal:
        return Refusal(code, message, self.pool.name, is_temporary, hint)


def some_values(values: list[str]) -> str:
    """The first three, and how many more there are."""
    return ", ".join(values[:3]) + (f" and {len(values) - 3} more" if len(values) > 3 else "")
