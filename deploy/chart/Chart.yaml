apiVersion: v2
name: rabbet
description: A Kubernetes node autoscaler for EC2 that takes Karpenter's manifests unchanged
type: application
version: 0.1.0
appVersion: 0.1.0
# The suffix admits vendors' versions, such as v1.34.1-eks-1234567.
kubeVersion: ">=1.29.0-0"
