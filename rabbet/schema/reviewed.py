"""The annotations that the webhook sets on what it has reviewed."""

import hashlib
import json

REVIEWED_SPEC = "rabbet.sh/reviewed-spec"
CHANGED_BY = "rabbet.sh/changed-by"


def spec_digest(spec: object) -> str:
    """A digest of a spec. The API server applies defaults before admission, so a stored spec is the one reviewed."""
    if isinstance(spec, dict):
        # `kubectl scale` writes a subresource, which the webhook is not sent.
        spec = {key: value for key, value in spec.items() if key != "replicas"}
    text = json.dumps(spec, sort_keys=True, separators=(",", ":"), default=str)
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()[:32]
