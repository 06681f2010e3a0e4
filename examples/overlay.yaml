# Tell Rabbet what it cannot find out: here, a negotiated discount. Needs the feature gate NodeOverlay.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: m7i-discount
spec:
  weight: 10
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [discounted]}
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m7i]}
  priceAdjustment: "-40%"
  # It can also declare what a device plugin will advertise, so that pods which request it get a node:
  # capacity: {smarter-devices/fuse: 8}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: discounted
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
  name: discounted
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: discounted}
      taints:
        - {key: example.com/discounted, effect: NoSchedule}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6a, m6i, m7i]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      nodeSelector: {karpenter.sh/nodepool: discounted}
      tolerations:
        - {key: example.com/discounted, operator: Exists}
      containers:
        - name: billing
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
