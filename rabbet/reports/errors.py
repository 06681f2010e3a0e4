"""The one error that reports raise."""


class ReportError(Exception):
    """The question cannot be answered. The message is written for the user."""
