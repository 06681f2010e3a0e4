# A fixed number of nodes, whatever pods there are. Needs the feature gate StaticCapacity.
# Resize it with: kubectl scale nodepool static --replicas=5
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: static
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
  name: static
spec:
  replicas: 3
  # Above replicas, since a drifted node's successor is launched before it goes.
  limits: {nodes: 6}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: static}
      # The cheapest type that is allowed is launched, so name the size.
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m6i.xlarge, m6a.xlarge]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledger
spec:
  replicas: 4
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      nodeSelector: {karpenter.sh/nodepool: static}
      containers:
        - name: ledger
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
