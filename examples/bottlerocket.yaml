# Bottlerocket, with a larger data volume, kubelet settings and settings of your own.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: bottlerocket
spec:
  role: "${NODE_ROLE}"
  amiSelectorTerms:
    - alias: bottlerocket@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 4Gi, volumeType: gp3, encrypted: true}
    # Images, logs and emptyDirs live on the second volume.
    - deviceName: /dev/xvdb
      ebs: {volumeSize: 80Gi, volumeType: gp3, encrypted: true}
  # Set these here rather than in the user data, so that plans allow for them.
  kubelet:
    maxPods: 20
    systemReserved: {cpu: 100m, memory: 200Mi}
  # TOML, merged with what the node needs to join.
  userData: |
    [settings.kernel.sysctl]
    "vm.max_map_count" = "262144"
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: bottlerocket
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: bottlerocket}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      nodeSelector: {karpenter.sh/nodepool: bottlerocket}
      containers:
        - name: search
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 500m, memory: 2Gi, ephemeral-storage: 30Gi}
