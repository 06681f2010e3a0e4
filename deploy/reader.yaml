# All that `rabbet status`, `why` and `diff` read. Bind it to the people and CI jobs that run them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rabbet-reader
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, events, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh, karpenter.k8s.aws]
    resources: [nodepools, nodeclaims, nodeoverlays, ec2nodeclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rabbet-state, rabbet-observation]
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list]
  - apiGroups: ["", apps]
    resources: [podtemplates, deployments, replicasets, statefulsets]
    verbs: [get]
