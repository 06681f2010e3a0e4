# Nodes with an EFA interface that takes no address. They need the EFA device plugin, and a security group that admits
# all traffic from and to itself.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: efa
spec:
  networkInterfaces:
    - {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}
    - {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}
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
  name: efa
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: efa}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [c5n, c6in]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: solver
spec:
  replicas: 2
  selector:
    matchLabels: {app: solver}
  template:
    metadata:
      labels: {app: solver}
    spec:
      nodeSelector: {karpenter.sh/nodepool: efa}
      # EFA traffic does not leave a zone.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: solver}
      containers:
        - name: solver
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 16, memory: 32Gi, vpc.amazonaws.com/efa: 1}
