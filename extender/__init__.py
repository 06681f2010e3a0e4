"""The kube-scheduler extender and the binder."""
