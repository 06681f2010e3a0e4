"""The digest behind every drift hash. It is a stored format: a change to it replaces every node."""

import hashlib

import msgspec


def digest(value: object) -> str:
    """Empty and default fields are left out, so that a field added later changes no hash until someone sets it."""
    fields = {name: item for name, item in msgspec.to_builtins(value).items() if item not in (None, {}, [], ())}
    return hashlib.sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()[:16]
