{{- /* Observe mode installs this file's objects and no others. Its account is its own, so that it inherits no rights. */}}
{{- if .Values.observe }}
{{- $self := dict "root" $ "component" "observer" }}
{{- include "rabbet.program" (merge (dict "env" (include "rabbet.provisionerEnv" $self | fromJson)) $self) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" (merge (dict "annotations" .Values.serviceAccount.observerAnnotations) $self) }}
---
# Made here, since the right to create a ConfigMap cannot be limited to a name.
apiVersion: v1
kind: ConfigMap
{{ include "rabbet.metadata" (merge (dict "name" "rabbet-observation") $self) }}
---
{{ include "rabbet.role" (merge (dict "kind" "Role") $self) }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rabbet-observation]
    verbs: [get, patch]
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  {{- include "rabbet.placementRules" . | nindent 2 }}
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims, nodeoverlays]
    verbs: [list, watch]
  - apiGroups: [rabbet.sh]
    resources: [commitments]
    verbs: [list, watch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [rabbet.sh]
    resources: [commitments]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
{{- end }}
