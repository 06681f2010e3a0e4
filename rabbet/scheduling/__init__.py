"""The model of kube-scheduler that the planner, disruption and the extender share. Pure."""
