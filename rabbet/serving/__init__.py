"""The HTTPS server of the webhook and the extender."""
