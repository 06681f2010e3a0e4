"""The cloud provider for EC2.

- `cloud` is the `Cloud` of the webhook and the command line. It, `api`, `instance_types.offline`, `pricing` and
  `user_data` need no account.
- `provider` serves the provisioner, and `read_only` the command line. Behind them, `instance_types.refresh` follows the
  region's offerings, `nodeclass` resolves EC2NodeClasses, `launch` calls EC2 Fleet, and `instances` does the rest.
- Only `clients` talks to AWS.
"""
