# The smallest useful set-up, in the v1beta1 spelling that many tutorials still teach. `rabbet convert` prints it as v1.
#
#   CLUSTER_NAME=demo NODE_ROLE=demo-node envsubst < first-cluster.yaml | kubectl apply -f -

# How each instance is set up.
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata:
  name: default
spec:
  # Amazon Linux 2 images end at Kubernetes 1.32, so this draws a warning. Prefer AL2023 for a new cluster.
  amiFamily: AL2
  # The IAM role of the nodes.
  role: "${NODE_ROLE}"
  # Tag the subnets and security groups that nodes may use with your cluster's name.
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
---
# What Rabbet may launch.
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      requirements:
        # Burstable types from t3 on, with at least two CPUs.
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: ["t"]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["1"]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
        # Seoul. Name the zones of your own region.
        - {key: topology.kubernetes.io/zone, operator: In, values: [ap-northeast-2a, ap-northeast-2b, ap-northeast-2c]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {apiVersion: karpenter.k8s.aws/v1beta1, kind: EC2NodeClass, name: default}
