"""The cloud provider for EC2.

- `api`, `instance_types.offline`, `pricing` and `user_data` need no account, and are quick to import.
- `provider` serves the provisioner, and `read_only` the command line. Behind them, `instance_types.refresh` follows the
  region's offerings, `nodeclass` resolves EC2NodeClasses, `launch` calls EC2 Fleet, and `instances` does the rest.
- Only `clients` talks to AWS.
"""
