{{- $self := dict "root" $ "component" "webhook" }}
{{- $env := dict "WEBHOOK_CONFIGURATION" "rabbet" }}
{{- include "rabbet.program" (merge (dict "env" $env) $self) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" $self }}
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  # To warn of a missing class, and of the nodes that an edit replaces.
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list]
  # To publish its CA, unless cert-manager does.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rabbet]
    verbs: [get{{ if not .Values.certManager.enabled }}, patch{{ end }}]
{{- $annotations := dict }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/rabbet-webhook") }}
{{- else }}
---
{{ include "rabbet.role" (merge (dict "kind" "Role") $self) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rabbet-webhook-cert]
    verbs: [get, patch]
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "rabbet.metadata" (merge (dict "name" "rabbet" "clusterWide" true "annotations" $annotations) $self) }}
webhooks:
  - name: admit.rabbet.sh
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: rabbet-webhook, namespace: {{ .Release.Namespace | quote }}, path: /admit, port: 443}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1, v1beta1]
        resources: [nodepools]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [CREATE, UPDATE, DELETE]
