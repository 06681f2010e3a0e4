{{- /* rabbet/api/karpenter/ownership.py in CEL, so that the API server leaves other providers' pools alone without asking us. */}}
{{- define "rabbet.isOurs" -}}
- name: is-not-another-providers
  expression: >-
    request.kind.kind != 'NodePool' || [dyn(object), dyn(oldObject)].exists(pool, pool != null &&
    [pool.?spec.?template.?spec.?nodeClassRef.orValue({})].all(ref,
    {{- if .alsoMisspelt }}
    ref.?kind.orValue('').lowerAscii() == 'ec2nodeclass' || ref.?group.orValue('') in ['karpenter.k8s.aws', 'karpenter.sh'] ||
    {{- end }}
    ref.?kind.orValue('') in ['', 'EC2NodeClass'] &&
    (ref.?group.orValue('') != '' ? ref.group : ref.?apiVersion.orValue('')).split('/')[0] in ['', 'karpenter.k8s.aws']))
{{- end }}
{{- if not .Values.observe }}
{{- $self := dict "root" $ "component" "webhook" }}
{{- $env := dict "WEBHOOK_CONFIGURATION" "rabbet" }}
{{- include "rabbet.program" (merge (dict "env" $env) $self) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" $self }}
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  # To warn of a missing EC2NodeClass, and of the nodes that an edit replaces, and to read reservations.
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  # To lift scheduling gates that were left behind.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # To only warn while Karpenter runs.
  {{- include "rabbet.standbyRules" . | nindent 2 }}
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
    matchConditions:
      {{- /* A reference that is nearly ours is sent for a warning, unless a webhook that is down would block it. */}}
      {{- include "rabbet.isOurs" (dict "alsoMisspelt" (eq .Values.webhook.failurePolicy "Ignore")) | nindent 6 }}
      # A running Karpenter must not wait for this webhook to write its finalizers and hashes.
      - name: is-not-karpenters-bookkeeping
        expression: >-
          !(request.operation == 'UPDATE' && request.userInfo.username.startsWith('system:serviceaccount:') &&
          [':karpenter', '-karpenter'].exists(name, request.userInfo.username.endsWith(name)) &&
          object.?spec == oldObject.?spec)
    rules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1, v1beta1]
        resources: [nodepools]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [CREATE, UPDATE, DELETE]
  {{- if and .Values.settings.steeringGates (not .Values.extender.registered) }}
  - name: gate.rabbet.sh
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: rabbet-webhook, namespace: {{ .Release.Namespace | quote }}, path: /gate, port: 443}
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [rabbet]}
    matchConditions:
      # The provisioner finds out whether this webhook answers by a dry run that creates that Lease.
      - name: is-the-probe-or-can-be-steered
        expression: >-
          request.kind.kind == 'Lease' ? object.metadata.?name.orValue('') == 'rabbet-steering-probe' :
          object.spec.?nodeName.orValue('') == '' && !has(object.spec.schedulingGates) &&
          object.spec.?schedulerName.orValue('default-scheduler') == 'default-scheduler' &&
          object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.kind != 'DaemonSet')
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE]
  {{- end }}
{{- end }}
