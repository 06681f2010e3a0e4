# Both architectures in one NodePool. The alias finds the right image for each, and price decides between them.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: any-arch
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
  name: any-arch
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: any-arch}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portable
spec:
  replicas: 6
  selector:
    matchLabels: {app: portable}
  template:
    metadata:
      labels: {app: portable}
    spec:
      nodeSelector: {karpenter.sh/nodepool: any-arch}
      containers:
        - name: portable
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
---
# An image that is built for one architecture must say so.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: legacy
spec:
  replicas: 1
  selector:
    matchLabels: {app: legacy}
  template:
    metadata:
      labels: {app: legacy}
    spec:
      nodeSelector: {karpenter.sh/nodepool: any-arch, kubernetes.io/arch: amd64}
      containers:
        - name: legacy
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
