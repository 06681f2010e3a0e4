"""The instance types that a NodeClass can launch, with their allocatable resources and offerings."""
