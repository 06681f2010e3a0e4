"""What disruption commands leave of their NodePools' limits.

A command may spend the share of the nodes that it removes. Another may not: until those nodes have gone the command can
be rolled back, so it is charged for its old nodes or its new ones, whichever are larger.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from rabbet.api.resources import NOTHING, Resources
from rabbet.disruption.command import Command
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.planner.result import NewNode
from rabbet.scheduling.snapshot import NodePoolState, StateNode
from rabbet.scheduling.usage import ONE_NODE, largest_capacity, usage_of, with_freed_usage


class NodePoolLimits:
    """Each NodePool's use of its limits during a pass."""

    def __init__(self, inputs: DisruptionInputs) -> None:
        self._pool_states = {pool_state.pool.name: pool_state for pool_state in inputs.snapshot.pool_states}
        hosts = inputs.snapshot.hosts if inputs.commands else ()
        living = {host.claim.name: host for host in hosts if host.claim and not host.claim.meta.is_deleting}
        for record in inputs.commands.values():
            # The snapshot counts the new nodes, and leaves the old ones out.
            old = usage_of(host for name in record.sources if (host := living.get(name)) and host.is_leaving)
            new = usage_of(living[name] for name in record.replacements if name in living)
            self._raise_to(old, counted=new)

    def without(self, sources: Iterable[StateNode]) -> tuple[NodePoolState, ...]:
        """The NodePools' states for a command that would remove these nodes."""
        return with_freed_usage(self._pool_states.values(), sources)

    def take(self, command: Command) -> None:
        new: dict[str, Resources] = {}
        for node in command.nodes:
            new[node.pool.name] = new.get(node.pool.name, NOTHING) + self._largest(node)
        self._raise_to(new, counted=usage_of(command.sources))

    def _raise_to(self, amounts: dict[str, Resources], counted: dict[str, Resources]) -> None:
        for name in amounts.keys() & self._pool_states.keys():
            pool_state, paid = self._pool_states[name], counted.get(name, NOTHING)
            self._pool_states[name] = replace(
                pool_state, in_use=pool_state.in_use + amounts[name].at_least(paid) - paid
            )

    def _largest(self, node: NewNode) -> Resources:
        """What the NodePool is charged until the cloud has chosen."""
        types = self._pool_states[node.pool.name].types_by_name() if node.pool.limits else {}
        return ONE_NODE.at_least(largest_capacity(types, node.requirements))
