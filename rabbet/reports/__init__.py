"""The answers of `plan`, `status`, `why` and `diff`, as values."""
