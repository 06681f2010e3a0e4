{{- if not .Values.observe }}
{{- $issuer := .Values.certManager.issuerRef }}
{{- if and .Values.certManager.enabled (not $issuer) }}
{{- /* A CA that outlives the serving certificates, since a scheduler reads it only when it starts. */}}
{{- $self := dict "root" $ "component" "ca" }}
{{- $issuer = dict "kind" "Issuer" "name" "rabbet-ca" }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "rabbet.metadata" (merge (dict "name" "rabbet-self-signed") $self) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "rabbet.metadata" $self }}
spec:
  isCA: true
  commonName: rabbet-ca
  secretName: rabbet-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: rabbet-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "rabbet.metadata" $self }}
spec:
  ca: {secretName: rabbet-ca}
{{- end }}
{{- range $component := list "webhook" "extender" }}
{{- $self := dict "root" $ "component" $component }}
---
{{- if $.Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "rabbet.metadata" $self }}
spec:
  secretName: rabbet-{{ $component }}-cert-managed
  dnsNames: [rabbet-{{ $component }}.{{ $.Release.Namespace }}.svc]
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- else }}
# Filled in by the program, which then needs no right to create Secrets: with that it could mint any account's token.
apiVersion: v1
kind: Secret
{{ include "rabbet.metadata" (merge (dict "name" (printf "rabbet-%s-cert" $component)) $self) }}
type: Opaque
{{- end }}
{{- end }}
{{- end }}
