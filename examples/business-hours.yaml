# No pod is moved by choice during the working day. Scale-up and spot interruptions carry on.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: office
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
  name: office
  annotations:
    # An expired node waits for its replacement and obeys the Drifted budgets. Otherwise it goes at once.
    rabbet.sh/expiry: graceful
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: office}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      expireAfter: 336h
  disruption:
    consolidateAfter: 1m
    # A budget caps how many nodes may be leaving at once, and the tightest active one wins.
    budgets:
      - nodes: 20%
      # In UTC: 08:00 to 18:00, Monday to Friday. Empty nodes may still go.
      - nodes: "0"
        schedule: 0 8 * * mon-fri
        duration: 10h
        reasons: [Underutilized, Drifted]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: intranet
spec:
  replicas: 2
  selector:
    matchLabels: {app: intranet}
  template:
    metadata:
      labels: {app: intranet}
    spec:
      nodeSelector: {karpenter.sh/nodepool: office}
      containers:
        - name: intranet
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
