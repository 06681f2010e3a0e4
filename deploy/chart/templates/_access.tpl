{{/* Binds a role to the component's service account. Also takes `kind` (Role or ClusterRole) and, optionally, `role`. */}}
{{- define "rabbet.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "rabbet.metadata" (merge (dict "clusterWide" (eq .kind "ClusterRole")) .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .role | default (print "rabbet-" .component) | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rabbet.account" . | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* A binding, and its role as far as the rules. */}}
{{- define "rabbet.role" -}}
{{ include "rabbet.binding" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ include "rabbet.metadata" (merge (dict "clusterWide" (eq .kind "ClusterRole")) .) }}
rules:
{{- end }}

{{/* What a program reads in order to tell whether a pod fits a node. */}}
{{- define "rabbet.placementRules" -}}
- apiGroups: [""]
  resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes]
  verbs: [get, list, watch]
# Their selectors decide default topology spread. They are watched only with SCHEDULER_CONFIG.
- apiGroups: [""]
  resources: [services, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets, statefulsets]
  verbs: [list, watch]
{{- end }}

{{/* Takes the Lease's name. RBAC cannot limit `create` to a name. */}}
{{- define "rabbet.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
{{- end }}

{{/* What a program reads in order to tell whether Karpenter runs, in any namespace and under any Lease name. */}}
{{- define "rabbet.standbyRules" -}}
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
{{- end }}
