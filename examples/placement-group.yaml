# Replicas on separate racks. Make the group first:
#   aws ec2 create-placement-group --group-name brokers --strategy partition --partition-count 3
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: placement-group
spec:
  placementGroupSelector: {name: brokers}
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
  name: placement-group
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: placement-group}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i, m6a]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
spec:
  replicas: 3
  selector:
    matchLabels: {app: broker}
  template:
    metadata:
      labels: {app: broker}
    spec:
      nodeSelector: {karpenter.sh/nodepool: placement-group}
      topologySpreadConstraints:
        - topologyKey: karpenter.k8s.aws/placement-group-partition
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: broker}
      containers:
        - name: broker
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 2Gi}
