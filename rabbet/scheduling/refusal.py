"""Why a pod does not fit a node or a NodePool, as a value."""

from msgspec import Struct


class Refusal(Struct, frozen=True):
    code: str
    """Stable, for scripts."""
    message: str
    pool: str = ""
    is_temporary: bool = False
    """True for "not available now", False for "never fits"."""
    hint: str = ""
    """The smallest change that would help, where one is known."""
