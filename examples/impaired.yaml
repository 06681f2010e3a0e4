# A workload that outlasts an impaired instance or zone. EC2's status checks need no setting. For zonal shift, enable it
# on the EKS cluster and set ENABLE_ZONAL_SHIFT.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: impaired
spec:
  role: "${NODE_ROLE}"
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: impaired
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: impaired}
      # Bounds the drain before scheduled maintenance. An unreachable instance is not waited for.
      terminationGracePeriod: 1h
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i, m6a]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      nodeSelector: {karpenter.sh/nodepool: impaired}
      # With DoNotSchedule, a shifted zone would keep new replicas Pending.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: orders}
      containers:
        - name: orders
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
