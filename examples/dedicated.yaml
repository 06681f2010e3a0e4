# Nodes on hardware that no other account uses. AWS also charges by the hour for each region that has any.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: dedicated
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
  name: dedicated
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: dedicated}
      requirements:
        - {key: karpenter.k8s.aws/instance-tenancy, operator: In, values: [dedicated]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i, m6a]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
spec:
  replicas: 2
  selector:
    matchLabels: {app: payments}
  template:
    metadata:
      labels: {app: payments}
    spec:
      nodeSelector: {karpenter.sh/nodepool: dedicated}
      containers:
        - name: payments
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
