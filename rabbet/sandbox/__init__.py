"""A local cluster: a real control plane, with simulated EC2 and kubelets."""
