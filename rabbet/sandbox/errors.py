"""The one exception that the sandbox raises on purpose."""


class SandboxError(Exception):
    """Says what went wrong and what to do about it, so it is shown without a traceback."""
