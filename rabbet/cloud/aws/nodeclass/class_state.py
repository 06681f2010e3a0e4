"""What the resolver remembers of a NodeClass from one resolution to the next."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from rabbet.cloud.aws.nodeclass.resolved import (
    ResolvedClass,
)
from rabbet.cloud.aws.nodeclass.validation import Validation
from rabbet.cloud.provider import ClassContext


@dataclass
class ClassState:
    """The resolver's state for one NodeClass."""

    validation: Validation
    resolving: threading.Lock = field(default_factory=threading.Lock)
    resolution: ResolvedClass | None = None
    context: ClassContext = field(default_factory=ClassContext)
    context_at: float = -math.inf
    stale_before: float = -math.inf
    """Lookups older than this are made again."""
    rechecked_at: float = -math.inf
    """When a refused launch last had the dry runs repeated."""
    kept_images: frozenset[str] = frozenset()
    collect_profiles_at: float = math.inf
    has_had_role: bool = False
    profiles: set[str] = field(default_factory=set)
    """The name of each instance profile that it has had."""


def stored_profile(status: Mapping[str, object]) -> set[str]:
    name = status.get("instanceProfile")
    return {name} if name and isinstance(name, str) else set()
