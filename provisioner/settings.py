"""The provisioner's settings. Where Karpenter has the same one, it has Karpenter's name."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.disruption.policy import Policy
from rabbet.planner.options import MinValuesPolicy, Options, PreferencePolicy
from rabbet.program.feature_gates import DEFAULTS, NODE_REPAIR, SPOT_TO_SPOT
from rabbet.program.settings import LeaderSettings, setting

_DEFAULT_POLICY = Policy()


def _seconds(seconds: float) -> timedelta:
    return timedelta(seconds=seconds)


@dataclass(frozen=True, kw_only=True)
class ProvisionerSettings(LeaderSettings):
    """Launches nodes for pending pods, and removes those that are no longer needed."""

    cluster_name: str = setting("", "The cluster's name, as in its ownership tags. Required.")
    cluster_endpoint: str = setting("", "The API server's address for new nodes. Empty means ask EKS.")
    cluster_ca_bundle: str = setting(
        "",
        "The CA for new nodes, in base64. Empty means ask EKS or, with CLUSTER_ENDPOINT, use the pod's own.",
    )
    cluster_cidr: str = setting("", "The range of Service addresses, which AL2023 needs. Empty means ask EKS.")
    cluster_dns: str = setting("", "The DNS address for new nodes. Empty means that of the kube-dns Service.")
    aws_region: str = setting("", "The region. Required, unless AWS_DEFAULT_REGION is set.")
    aws_call_timeout: timedelta = setting(_seconds(60), "How long to wait for an answer from AWS.")
    interruption_queue: str = setting("", "The SQS interruption queue. Without it, spot requests are polled.")
    prices_file: Path | None = setting(None, "A CSV of prices, for when the Pricing API cannot be reached.")
    isolated_vpc: bool = setting(False, "Never call the Pricing API, nor IAM unless an EC2NodeClass has a role.")
    disable_dry_run: bool = setting(False, "Do not check permissions with dry runs.")
    eks_control_plane: bool = setting(False, "Take the Kubernetes version from EKS, and not from the API server.")
    enable_zonal_shift: bool = setting(False, "Leave alone a zone that the EKS cluster is shifted away from.")
    zonal_shift_interval: timedelta = setting(_seconds(30), "How often zonal shifts are looked up.")
    status_check_interval: timedelta = setting(_seconds(60), "How often EC2's status checks are looked up.")
    vm_memory_overhead_percent: float = setting(0.075, "The share of memory that a VM is guessed to lose, 0 to 1.")
    reserved_enis: int = setting(0, "Network interfaces that hold no pods.")
    subnet_refresh_interval: timedelta = setting(_seconds(60), "How often subnets are looked up.")
    ami_refresh_interval: timedelta = setting(_seconds(600), "How often images are looked up, in EC2 and in SSM.")
    launch_template_ttl: timedelta = setting(_seconds(600), "How long an unused launch template is kept.")
    launch_retry_interval: timedelta = setting(_seconds(60), "The wait after a launch was denied or refused.")
    unavailable_offering_ttl: timedelta = setting(_seconds(180), "How long an offering that failed is avoided.")

    batch_idle_duration: timedelta = setting(_seconds(1), "A batch closes after this long without a new pod.")
    batch_max_duration: timedelta = setting(_seconds(10), "A batch closes after this long in any case.")
    plan_time: timedelta = setting(
        _seconds(10), "Planning stops after this long, and its best plan so far is launched."
    )
    replan_interval: timedelta = setting(_seconds(5), "How often pods that are still pending are looked at again.")
    node_fee: float = setting(0.003, "Dollars an hour added to each node while comparing plans, on top of its extras.")
    launch_ahead: bool = setting(True, "Launch when a replica count rises, before all of its pods exist.")
    launch_for_trend: bool = setting(True, "While a NodePool's load rises steadily, launch larger nodes.")
    preference_policy: PreferencePolicy = setting(PreferencePolicy.RESPECT, "Whether pods' preferences count.")
    min_values_policy: MinValuesPolicy = setting(MinValuesPolicy.STRICT, "Whether minValues may be relaxed.")
    steering: bool = setting(False, "The extender is registered, so evicted pods land where they are planned.")
    steered_schedulers: tuple[str, ...] = setting((), "The schedulers that call it. Empty means all SCHEDULER_NAMES.")
    steering_gates: bool = setting(
        True, "Where the extender does not, steer evicted pods' successors by scheduling gate and nomination."
    )
    feature_gates: tuple[str, ...] = setting(
        (),
        "Gates to change, with commas between: "
        + ", ".join(f"{gate}={str(not is_on).lower()}" for gate, is_on in DEFAULTS.items())
        + ".",
    )

    launch_timeout: timedelta = setting(_seconds(300), "A NodeClaim that has no instance by then is deleted.")
    registration_timeout: timedelta = setting(_seconds(900), "An instance that has not joined by then is replaced.")
    initialization_timeout: timedelta = setting(
        _seconds(900), "A node that is not usable by then is replaced, unless a workload's pod runs on it."
    )
    hold_duration: timedelta = setting(_seconds(600), "The longest that a new node is kept for its planned pods.")
    binder_lease_name: str = setting(
        "rabbet-binder", "The extender's LEADER_ELECTION_NAME. Nodes are held only while that Lease is renewed."
    )
    reservation_linger: timedelta = setting(_seconds(120), "How long a reservation outlasts its node's hold.")
    cancel_after: timedelta = setting(
        _seconds(10), "A starting node that no pod has needed for this long is cancelled."
    )
    failure_back_off: timedelta = setting(_seconds(30), "The first back-off after failed launches.")
    instance_visibility: timedelta = setting(_seconds(300), "How long EC2 may take to list a new instance.")
    min_drain_time: timedelta = setting(_seconds(2), "How long a tainted node waits for binds already under way.")
    termination_poll_interval: timedelta = setting(_seconds(3), "How often ending instances are checked.")
    garbage_collection_interval: timedelta = setting(_seconds(120), "How often instances and NodeClaims are compared.")
    garbage_collection_grace: timedelta = setting(_seconds(30), "An instance younger than this is never collected.")

    disruption_interval: timedelta = setting(_seconds(10), "How often nodes are looked at for removal.")
    disruption_pass_time: timedelta = setting(_seconds(5), "A pass stops after this long, and the next goes on.")
    disruption_settle_time: timedelta = setting(_seconds(5), "The wait between tainting a node and reading its pods.")
    consolidation_threshold: float = setting(
        _DEFAULT_POLICY.threshold, "What each eviction must save, as a share of an average pod's cost."
    )
    min_node_age: timedelta = setting(_DEFAULT_POLICY.min_node_age, "A younger node is not replaced to save money.")
    workload_cooldown: timedelta = setting(
        _DEFAULT_POLICY.workload_cooldown, "How long a disrupted workload is left alone."
    )
    rollout_patience: timedelta = setting(
        _DEFAULT_POLICY.rollout_patience, "How long a rollout's newest pod protects it."
    )
    replacement_timeout: timedelta = setting(_seconds(1200), "A disruption rolls back if its new nodes take longer.")
    drain_timeout: timedelta = setting(_seconds(600), "A disruption rolls back if it can evict nothing for this long.")
    landing_timeout: timedelta = setting(_seconds(60), "How long evicted pods' successors may take to get nodes.")
    surge_timeout: timedelta = setting(_seconds(600), "How long a surge's new pod may take to be Ready.")
    move_back_off: timedelta = setting(_seconds(60), "The first wait after a disruption was rolled back. It doubles.")
    longest_move_back_off: timedelta = setting(_seconds(3600), "The longest such wait.")
    repair_after: timedelta = setting(_seconds(1800), f"With {NODE_REPAIR}, how long a node may be unhealthy.")

    disable_cluster_state_observability: bool = setting(False, "Leave out the metrics for each node and each pod.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cluster_name:
            raise ValueError("set CLUSTER_NAME, or --cluster-name, to the name of the cluster")
        if self.vm_memory_overhead_percent >= 1:
            raise ValueError("VM_MEMORY_OVERHEAD_PERCENT is a fraction: write 0.075 for 7.5%")
        for name in (
            "subnet_refresh_interval",
            "ami_refresh_interval",
            "zonal_shift_interval",
            "status_check_interval",
            "plan_time",
            "replan_interval",
            "termination_poll_interval",
            "garbage_collection_interval",
            "disruption_interval",
        ):
            if not getattr(self, name):
                raise ValueError(f"{name.upper()} must be longer than 0s")
        for gate in self.feature_gates:
            _check_gate(gate)

    def is_enabled(self, gate: str) -> bool:
        given = dict(map(_gate, self.feature_gates))
        return given[gate] == "true" if gate in given else DEFAULTS[gate]

    @property
    def uses_gates(self) -> bool:
        """Gates are for the default scheduler's pods, unless it calls the extender."""
        calls_extender = self.steering and DEFAULT_SCHEDULER in (self.steered_schedulers or self.scheduler_names)
        return self.steering_gates and not calls_extender

    @property
    def planning(self) -> Options:
        return Options(self.node_fee, self.preference_policy, self.min_values_policy)

    @property
    def disruption(self) -> Policy:
        churn_limits = (self.consolidation_threshold, self.min_node_age, self.workload_cooldown, self.rollout_patience)
        steered = frozenset(self.steered_schedulers or self.scheduler_names)
        return Policy(*churn_limits, self.steering, self.is_enabled(SPOT_TO_SPOT), self.planning, steered)


def _gate(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(), value.strip().lower()


def _check_gate(text: str) -> None:
    name, value = _gate(text)
    if value not in ("true", "false"):
        raise ValueError(f"FEATURE_GATES: write {name}=true or {name}=false")
    if name not in DEFAULTS:
        raise ValueError(f"FEATURE_GATES: {name} is unknown; the gates are {', '.join(DEFAULTS)}")
