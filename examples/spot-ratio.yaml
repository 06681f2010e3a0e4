# Three quarters of the replicas on spot, and one quarter on on-demand.
# The NodePools share out the four values of a label of your own, and the pods spread evenly over it.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: ratio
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
  name: ratio-spot
spec:
  template:
    metadata:
      labels: {example.com/tier: mixed}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: ratio}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
        - {key: example.com/share, operator: In, values: ["1", "2", "3"]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: ratio-on-demand
spec:
  template:
    metadata:
      labels: {example.com/tier: mixed}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: ratio}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: example.com/share, operator: In, values: ["4"]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feed
spec:
  replicas: 8
  selector:
    matchLabels: {app: feed}
  template:
    metadata:
      labels: {app: feed}
    spec:
      nodeSelector: {example.com/tier: mixed}
      topologySpreadConstraints:
        - topologyKey: example.com/share
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: feed}
      containers:
        - name: feed
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
