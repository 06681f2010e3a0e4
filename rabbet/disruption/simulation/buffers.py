"""CapacityBuffers in a disruption pass. Their pods stand on nodes like bound ones, so commands keep their capacity."""

from collections.abc import Sequence

from msgspec.structs import replace

from rabbet.api.capacity_buffer import is_buffer_pod
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Command
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.planner.buffers import plan_buffers, real
from rabbet.planner.result import Plan


def without_buffer_pods(command: Command) -> Command:
    """The command as it is carried out. A reservation would keep real pods out of the capacity that is for them."""
    if not any(map(is_buffer_pod, command.pods)):
        return command
    return replace(
        command,
        existing={name: kept for name, pods in command.existing.items() if (kept := real(pods))},
        nodes=tuple(replace(node, pods=real(node.pods)) for node in command.nodes),
        delayed=real(command.delayed),
    )


def buffer_blocker(command: Command, chosen: Sequence[Command], inputs: DisruptionInputs) -> Blocker | None:
    """The blocker, if a node would be launched for a buffer as soon as this command and those `chosen` were done.

    Where its pods stand is not stored, so it is not enough that the command has found a place for each.
    """
    placed = inputs.buffer_pods
    if not any(name in placed for name in (*command.existing, *(host.name for host in command.sources))):
        return None
    commands = [without_buffer_pods(each) for each in (*chosen, command)]
    gone = {host.name for each in commands for host in each.sources}
    hosts = tuple(replace(host, pods=real(host.pods)) for host in inputs.snapshot.hosts if host.name not in gone)
    moved = {name: sum((c.existing.get(name, ()) for c in commands), ()) for each in commands for name in each.existing}
    first = Plan(tuple(node for each in commands for node in each.nodes), moved)
    pods = [replace(pod, node_name="") for each in placed.values() for pod in each]
    options = replace(inputs.policy.options, improve=False, finds_bound=False)
    after = plan_buffers(replace(inputs.snapshot, hosts=hosts), first, pods, options)
    if not (short := [node.pods for node in after.nodes[len(first.nodes) :]] + [each.pods for each in after.unplaced]):
        return None
    return Blocker(BlockerCode.NO_CAPACITY, f"CapacityBuffer {short[0][0].workload} needs its capacity")
