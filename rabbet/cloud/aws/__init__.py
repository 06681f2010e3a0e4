"""The provider for EC2.

- Without an account, and quick to import: `offline`, `learned`, `price_file`, `aliases` and `user_data`. Behind them,
  `shapes` (hardware), `sizes` (allocatable) and `prices` come together in `instance_types`.
- With one: `provider` for the provisioner, and the read-only `account` for the command line. Behind them, `surveyor`
  follows what the region sells, `classes` resolves node classes, `launching` buys, and `instances` lists and ends.
- Only `clients` talks to AWS.
"""
