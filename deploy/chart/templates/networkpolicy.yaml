{{- $policy := .Values.networkPolicy | default dict }}
{{- /* Policies add up, so one that closes nothing is left out: it could only open what the operator's own has closed. */}}
{{- $isRestricted := dict "provisioner" false "webhook" $policy.webhookFrom "extender" (or $policy.extenderFrom (not .Values.extender.registered)) }}
{{- if .Values.observe }}
{{- $isRestricted = dict "observer" false }}
{{- end }}
{{- range $component, $restricted := $isRestricted }}
{{- if and $policy.enabled (or $restricted $policy.metricsFrom) }}
{{- $self := dict "root" $ "component" $component }}
{{- $own := index $.Values (include "rabbet.valuesKey" $self) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "rabbet.metadata" $self }}
spec:
  podSelector:
    matchLabels:
      {{- include "rabbet.selector" $self | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no `from` admits anyone. No selector matches a managed control plane, which runs in no pod. */}}
  ingress:
    - ports: [{port: {{ $own.healthPort }}}]
    - ports: [{port: {{ $own.metricsPort }}}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if eq $component "webhook" }}
    - ports: [{port: {{ $own.port }}}]
      {{- with $policy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- else if eq $component "extender" }}
    {{- if or $own.registered $policy.extenderFrom }}
    - ports: [{port: {{ $own.port }}}]
      {{- with $policy.extenderFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- if $.Values.scheduler.enabled }}
    - ports: [{port: {{ $own.port }}}]
      from:
        - podSelector:
            matchLabels:
              {{- include "rabbet.selector" (dict "component" "scheduler") | nindent 14 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
