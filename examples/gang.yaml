# A training Job that gets all four of its nodes, in one zone, or none.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: gang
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
  name: gang
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gang}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c6i.2xlarge, c6a.2xlarge]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {app: training}
      annotations:
        # The gang's name and size. A PodGroup of Kubernetes, scheduler-plugins or Volcano does the same.
        rabbet.sh/gang: "training:4"
        sandbox.rabbet.sh/run-seconds: "3600"
    spec:
      restartPolicy: Never
      nodeSelector: {karpenter.sh/nodepool: gang}
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 6, memory: 8Gi}
