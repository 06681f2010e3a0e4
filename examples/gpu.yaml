# GPU nodes that only GPU pods may use. Install NVIDIA's device plugin too: pods wait until it advertises the GPUs.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: gpu
spec:
  role: "${NODE_ROLE}"
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  # The default 20Gi is too small for most CUDA images.
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 100Gi, volumeType: gp3, encrypted: true}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g4dn, g5, g6]}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
  limits: {nvidia.com/gpu: 8}
  disruption:
    # Loading a model is slow, so only empty nodes go.
    consolidationPolicy: WhenEmpty
    consolidateAfter: 10m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      nodeSelector: {karpenter.sh/nodepool: gpu}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: inference
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
