"""The binder: binds planned pods to held nodes, then uncordons the nodes."""
