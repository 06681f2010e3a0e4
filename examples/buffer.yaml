# Free capacity for three more replicas, so that they start without waiting for a node.
# Needs the feature gate CapacityBuffer.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: buffer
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
  name: buffer
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: buffer}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata:
  name: basket-spare
spec:
  scalableRef: {apiGroup: apps, kind: Deployment, name: basket}
  # The larger of the two counts.
  replicas: 3
  percentage: 20
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: basket
spec:
  replicas: 4
  selector:
    matchLabels: {app: basket}
  template:
    metadata:
      labels: {app: basket}
    spec:
      nodeSelector: {karpenter.sh/nodepool: buffer}
      containers:
        - name: basket
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 1Gi}
