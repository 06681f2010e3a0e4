# Jobs that are never moved to save money, on nodes that go as soon as they are empty.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: batch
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
  name: batch
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: batch}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      taints:
        - {key: example.com/batch, effect: NoSchedule}
      # Once a node has to go, do-not-disrupt can keep it for this long and no longer.
      terminationGracePeriod: 24h
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 30s
    budgets:
      - {nodes: 100%, reasons: [Empty]}
      - {nodes: 10%, reasons: [Drifted]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  # Nodes are launched for the pods that run at once, not for all the completions.
  parallelism: 6
  completions: 60
  template:
    metadata:
      labels: {app: render}
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      restartPolicy: Never
      nodeSelector: {karpenter.sh/nodepool: batch}
      tolerations:
        - {key: example.com/batch, operator: Exists}
      containers:
        - name: render
          image: public.ecr.aws/docker/library/busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 2500m, memory: 4Gi}
