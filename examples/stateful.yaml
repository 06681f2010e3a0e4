# A StatefulSet on EBS. A volume stays in its zone, so each later node for its pod is launched there.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: storage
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
  name: storage
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: storage}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      # Keeps pods off until the EBS driver is ready, which then removes it. Pods need not tolerate it.
      startupTaints:
        - {key: ebs.csi.aws.com/agent-not-ready, effect: NoExecute}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gp3-encrypted
provisioner: ebs.csi.aws.com
parameters: {type: gp3, encrypted: "true"}
# The volume is made where the pod lands, and not the other way round.
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  replicas: 2
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
    spec:
      nodeSelector: {karpenter.sh/nodepool: storage}
      containers:
        - name: database
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1, memory: 6Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
  serviceName: database
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: gp3-encrypted
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
