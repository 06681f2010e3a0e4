"""The names that the simulated account is seeded with. Cheap to import."""

REGION = "ap-northeast-2"
ZONE_IDS = {f"{REGION}{letter}": f"apne2-az{number}" for number, letter in enumerate("abcd", start=1)}
CLUSTER_NAME = "demo"
NODE_ROLE = "demo-node"
NODE_INSTANCE_PROFILE = "demo-node"
QUEUE_NAME = "demo"
DISCOVERY_TAGS = {"karpenter.sh/discovery": CLUSTER_NAME}
SERVICE_CIDR = "127.200.0.0/24"

# Calls signed with this key are held to the shipped IAM policy, the rate limits and the injected API faults.
CONTROLLER_KEY_ID = "AKIASANDBOXCONTROLLER"
ADMIN_KEY_ID = "AKIASANDBOXADMIN"
SECRET_KEY = "sandbox"


def environment(url: str, key_id: str = CONTROLLER_KEY_ID) -> dict[str, str]:
    """The variables that point boto3 and the AWS CLI at the simulation, and at nothing else."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ACCESS_KEY_ID": key_id,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
