"""With every replica of one program dead, new pods must still run."""

from testkit.driver import deployment, until

# Half of the run's HOLD_DURATION, so that a node that is held for a dead binder shows.
PATIENCE_SECONDS = 60


def survive_outage(cluster, program):
    """Takes a cluster at rest, and returns what went wrong. With no provisioner, the pod fits an existing node."""
    size = {"cpu": "0", "memory": "0"} if program == "provisioner" else {"cpu": "7"}
    replicas = [program, f"{program}-2"]
    for name in replicas:
        cluster.kill(name)
    try:
        cluster.apply(deployment("outage", 1, **size))
        cluster.wait_running("outage", 1, timeout=PATIENCE_SECONDS)
    except AssertionError as error:
        return [f"rule 7: with the {program} dead: {error}"]
    finally:
        cluster.delete("Deployment", "outage")
        for name in replicas:
            cluster.start(name)
        until(lambda: not cluster.pods("outage"), "the pod to go")
    return []
