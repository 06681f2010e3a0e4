{{- if not .Values.observe }}
{{- $self := dict "root" $ "component" "extender" }}
{{- $env := dict "SCHEDULER_NAMES" (include "rabbet.schedulerNames" $self) "SCHEDULER_CONFIG" (include "rabbet.defaultSpread" $self.root) }}
{{- include "rabbet.program" (merge (dict "env" $env) $self) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" $self }}
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  {{- include "rabbet.placementRules" . | nindent 2 }}
  {{- include "rabbet.standbyRules" . | nindent 2 }}
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To release a held node, to lift a scheduling gate, and to make the scheduler retry a pod that the filter refused.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
{{ include "rabbet.role" (merge (dict "kind" "Role") $self) }}
  {{- include "rabbet.leaseRules" "rabbet-binder" | nindent 2 }}
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rabbet-extender-cert]
    verbs: [get, patch]
  {{- end }}
{{- end }}
