"""The one exception that the sandbox raises on purpose."""


class SandboxError(Exception):
    """A sandbox failure. It says what went wrong and what to do about it, so it is shown without a traceback."""
